package docker

import (
	"cmp"
	"context"
	"fmt"

	"github.com/moby/moby/api/types/mount"

	"github.com/troupe/troupe/driver"
)

// holderNamespace is where a holder finds the allocation's network.
const holderNamespace = "/netns"

// joinNetwork puts a container into its allocation's network. The engine cannot enter a namespace
// by its path, only that of another container's process. So a helper goes first, the holder, which is
// needed until the container has started. The engine passes its host name and DNS settings on.
func (d *Driver) joinNetwork(ctx context.Context, task *driver.Task, spec *containerSpec) (release func(), err error) {
	asked, err := d.helperSpec(task.ID)
	if err != nil {
		return nil, err
	}
	asked.Hostname = cmp.Or(spec.Hostname, fmt.Sprintf("%.8s", task.ID.Alloc))
	host := &asked.HostConfig
	host.CapDrop, host.CapAdd = []string{"ALL"}, []string{"SYS_ADMIN", "DAC_OVERRIDE"}
	host.Mounts = append(host.Mounts, mount.Mount{Type: "bind", Source: task.Network.Namespace, Target: holderNamespace})
	host.copyResolver(spec.HostConfig)
	host.ExtraHosts = append(host.ExtraHosts, asked.Hostname+":"+cmp.Or(task.Network.Address, "127.0.0.1"))
	holder, err := d.runHelper(ctx, task.ID, asked)
	if err != nil {
		return nil, err
	}
	if err := d.shareHosts(task, spec, holder.output); err != nil {
		holder.release()
		return nil, fmt.Errorf("write the group's %s: %w", hostsTarget, err)
	}
	spec.join(holder.id)
	return holder.release, nil
}
