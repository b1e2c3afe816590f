package troupe

import (
	"cmp"
	"context"

	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
)

// previewID is the allocation id that a preview renders with.
const previewID = "00000000-0000-0000-0000-000000000000"

// Preview is what one template renders to. For a secret block, Destination is secret "NAME", and Text has no value of it.
type Preview struct {
	Group, Task, Destination string
	// Text is the output, if nothing is Missing and there is no Error.
	Text string
	// Missing names the data that the template waits for, such as "key a: does not exist".
	Missing []string
	Error   string
}

// Preview renders a job's templates against the live Consul, Vault and variables, as for
// its first allocation, with made-up dynamic ports. It runs and writes nothing. Vault is
// read with the node's own token, and the result holds secrets in the clear. A joined node refuses it.
func (n *Node) Preview(ctx context.Context, file *jobspec.File) (previews []Preview, err error) {
	if n.live == nil {
		return nil, errSimulated
	}
	if n.config.Cluster.joined() {
		return nil, errorf(ErrInvalid, "this node is a client of a Nomad cluster, and the cluster's variables and services cannot be previewed; "+
			"for templates that read only Consul and Vault, use runtime render without --data-dir and --address")
	}
	job, err := n.admit(ctx, file)
	if err != nil {
		return nil, err
	}
	for _, value := range job.credentials { // so that the templates can resolve the handles
		defer n.backend.Secrets().Release(n.backend.Secrets().Seal(value))
	}
	info := n.Info()
	for _, group := range job.spec.Groups {
		placement := messages.Placement{ID: previewID, Job: job.spec.Key, Group: group.Name}
		for i, port := range group.Network.Ports {
			number := cmp.Or(port.Static, info.MinPort+i)
			placement.Ports = append(placement.Ports, messages.HostPort{
				Label: port.Label, Task: port.Task, IP: cmp.Or(info.HostNetworks[port.HostNetwork], info.Address), Port: number, To: cmp.Or(max(port.To, 0), number),
			})
		}
		for _, task := range group.Tasks {
			for _, p := range n.live.Preview(ctx, taskenv.NewScope(&info, job.spec, placement, task.Name)) {
				previews = append(previews, Preview{group.Name, task.Name, p.Destination, p.Text, p.Missing, p.Fault.Text})
			}
		}
	}
	return previews, n.usable(ctx)
}
