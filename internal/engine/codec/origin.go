package codec

import (
	"reflect"

	"github.com/troupe/troupe/messages/command"
)

// WithOrigin returns a copy of a command, of whatever type, with another origin.
func WithOrigin(cmd command.Command, origin command.Origin) command.Command {
	if cmd.Sender() == origin {
		return cmd
	}
	value := reflect.New(reflect.TypeOf(cmd)).Elem()
	value.Set(reflect.ValueOf(cmd))
	value.FieldByName("Origin").Set(reflect.ValueOf(origin))
	return value.Interface().(command.Command)
}
