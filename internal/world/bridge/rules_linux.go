package bridge

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/google/nftables/xt"
	"golang.org/x/sys/unix"
)

// clause is one match or action of an nftables rule.
type clause = []expr.Any

const (
	is    = expr.CmpOpEq
	isNot = expr.CmpOpNeq

	// Offsets in the IPv4 header.
	source      = 12
	destination = 16
)

var (
	loopbackNet = netip.MustParsePrefix("127.0.0.0/8")

	accept     = clause{&expr.Verdict{Kind: expr.VerdictAccept}}
	drop       = clause{&expr.Verdict{Kind: expr.VerdictDrop}}
	masquerade = clause{&expr.Masq{}}
	count      = clause{&expr.Counter{}}

	toThisHost = clause{
		&expr.Fib{Register: 1, FlagDADDR: true, ResultADDRTYPE: true},
		&expr.Cmp{Op: is, Register: 1, Data: binary.NativeEndian.AppendUint32(nil, unix.RTN_LOCAL)},
	}
	wasDNATed     = flowHas(expr.CtKeySTATUS, 1<<5) // IPS_DST_NAT
	isEstablished = flowHas(expr.CtKeySTATE, expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED)
)

func newRule(chain *nftables.Chain, comment string, clauses ...clause) *nftables.Rule {
	rule := &nftables.Rule{Table: chain.Table, Chain: chain, Exprs: slices.Concat(clauses...)}
	if comment != "" {
		rule.UserData = userdata.AppendString(nil, userdata.TypeComment, comment)
	}
	return rule
}

// commentOf returns a rule's comment, including one in the form that iptables-restore writes.
func commentOf(rule *nftables.Rule) string {
	for _, e := range rule.Exprs {
		if match, ok := e.(*expr.Match); ok {
			if comment, ok := match.Info.(*xt.Comment); ok {
				return string(*comment)
			}
		}
	}
	comment, _ := userdata.GetString(rule.UserData, userdata.TypeComment)
	return comment
}

func comesFrom(op expr.CmpOp, link string) clause { return linkName(expr.MetaKeyIIFNAME, op, link) }

func comesFromIndex(link int) clause {
	return clause{&expr.Meta{Key: expr.MetaKeyIIF, Register: 1}, &expr.Cmp{Op: is, Register: 1, Data: binary.NativeEndian.AppendUint32(nil, uint32(link))}}
}

func goesTo(op expr.CmpOp, link string) clause { return linkName(expr.MetaKeyOIFNAME, op, link) }

func linkName(key expr.MetaKey, op expr.CmpOp, name string) clause {
	return clause{&expr.Meta{Key: key, Register: 1}, &expr.Cmp{Op: op, Register: 1, Data: []byte(name + "\x00")}}
}

func address(offset uint32, op expr.CmpOp, within netip.Prefix) clause {
	return clause{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: 4},
		mask(net.CIDRMask(within.Bits(), 32)),
		&expr.Cmp{Op: op, Register: 1, Data: within.Addr().AsSlice()},
	}
}

func toPort(protocol byte, port uint16) clause {
	return clause{
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
		&expr.Cmp{Op: is, Register: 1, Data: []byte{protocol}},
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
		&expr.Cmp{Op: is, Register: 1, Data: binary.BigEndian.AppendUint16(nil, port)},
	}
}

// protocolOf returns the protocol in a rule's toPort clause, which is its only comparison of one byte.
func protocolOf(rule *nftables.Rule) byte {
	for _, e := range rule.Exprs {
		if comparison, ok := e.(*expr.Cmp); ok && len(comparison.Data) == 1 {
			return comparison.Data[0]
		}
	}
	return 0
}

func flowHas(key expr.CtKey, anyOf uint32) clause {
	return clause{
		&expr.Ct{Key: key, Register: 1},
		mask(binary.NativeEndian.AppendUint32(nil, anyOf)),
		&expr.Cmp{Op: isNot, Register: 1, Data: make([]byte, 4)},
	}
}

func mask(bits []byte) expr.Any {
	return &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: bits, Xor: make([]byte, 4)}
}

func jump(to *nftables.Chain) clause {
	return clause{&expr.Verdict{Kind: expr.VerdictJump, Chain: to.Name}}
}

func redirect(to netip.AddrPort) clause {
	return clause{
		&expr.Immediate{Register: 1, Data: to.Addr().AsSlice()},
		&expr.Immediate{Register: 2, Data: binary.BigEndian.AppendUint16(nil, to.Port())},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: 1, RegProtoMin: 2},
	}
}
