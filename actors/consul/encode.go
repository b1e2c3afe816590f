package consul

import (
	"cmp"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
)

// fieldOrder is the order of the fields in an encoded registration. It must not change.
var fieldOrder = strings.Fields(`
	Kind ID CheckID Name Tags Address Port TaggedAddresses EnableTagOverride Meta Weights Passing Warning
	Checks Notes Status Interval Timeout TTL HTTP Method Header Body TCP GRPC GRPCUseTLS TLSServerName TLSSkipVerify
	AliasService SuccessBeforePassing FailuresBeforeWarning FailuresBeforeCritical
	Connect Native SidecarService Proxy LocalServiceAddress LocalServicePort
	DestinationName DestinationType DestinationNamespace DestinationPartition DestinationPeer Datacenter
	LocalBindAddress LocalBindPort LocalBindSocketPath LocalBindSocketMode Config MeshGateway Mode
	Upstreams Expose Paths Path Protocol LocalPathPort ListenerPort`)

// encode writes a registration of consul/api as JSON, with only the fields that are set, in fieldOrder.
//
// Consul stores a digest of this text with each service, and a service whose digest differs is
// registered again, which resets its checks. So the text must be the same in every release, and
// that of json.Marshal changes whenever consul/api adds or moves a field.
func encode(v reflect.Value) string {
	var parts []string
	switch v = reflect.Indirect(v); v.Kind() {
	case reflect.Struct:
		var names []string
		for field, value := range v.Fields() {
			empty := value.IsZero() || (value.Kind() == reflect.Map || value.Kind() == reflect.Slice) && value.Len() == 0
			if !empty || field.Name == "Warning" || field.Name == "LocalPathPort" { // these two are written even as 0
				names = append(names, field.Name)
			}
		}
		slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(slices.Index(fieldOrder, a), slices.Index(fieldOrder, b)) })
		for _, name := range names {
			parts = append(parts, `"`+name+`":`+encode(v.FieldByName(name)))
		}
		return "{" + strings.Join(parts, ",") + "}"
	case reflect.Slice:
		for i := range v.Len() {
			parts = append(parts, encode(v.Index(i)))
		}
		return "[" + strings.Join(parts, ",") + "]"
	default:
		text, _ := json.Marshal(v.Interface()) // plain values, and JSON that has been parsed
		return string(text)
	}
}
