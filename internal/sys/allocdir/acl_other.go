//go:build !linux

package allocdir

import "errors"

func readACL(string) ([]int, error) { return nil, errors.ErrUnsupported }
func writeACL(string, []int) error  { return errors.ErrUnsupported }
