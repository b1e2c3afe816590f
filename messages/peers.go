package messages

func peers() []Message { return nil }
