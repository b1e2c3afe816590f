// Package manual runs the commands that the manual shows, and compares their output with the page.
package manual
