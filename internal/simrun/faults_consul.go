package simrun

func (r *run) syncNomad(dice) {
	r.sayf("a Nomad client syncs with the same Consul agent")
	r.node.Checker.Evicted(r.node.World.SyncNomad())
}
