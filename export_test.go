package troupe

// ConsentKeys lists the keys of the node's config that are consents.
func ConsentKeys() []string {
	consents := new(Config).consents()
	return append(sortedKeys(consents.Flags), sortedKeys(consents.Caps)...)
}
