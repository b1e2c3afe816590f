package renderer

import (
	"fmt"
	"io"
	"strconv"
)

// ErrAnswerSize says that an answer is larger than MaxAnswer.
var ErrAnswerSize = fmt.Errorf("the answer is larger than %d MiB", MaxAnswer>>20)

// NewAnswer returns an answer whose Rev comes from a keyed hash.
func NewAnswer(hash func(parts ...string) string, status int, body []byte) Answer {
	return Answer{Status: status, Body: body, Rev: hash("answer", strconv.Itoa(status), string(body))}
}

// ReadAnswer reads the body of a server's answer, or fails with ErrAnswerSize.
func ReadAnswer(r io.Reader) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(r, MaxAnswer+1))
	if len(body) > MaxAnswer {
		return nil, ErrAnswerSize
	}
	return body, err
}
