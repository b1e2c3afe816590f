// Command hello prints a greeting.
package main

import "os"

func main() { _, _ = os.Stdout.WriteString("hello from a static program\n") }
