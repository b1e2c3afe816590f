package ui

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/agent/explain"
	"github.com/troupe/troupe/messages"
)

// maxTroubledJobs is the most jobs whose trouble the overview spells out. The others lead its list.
const maxTroubledJobs = 5

type overviewData struct {
	Verdict status
	Joined  bool
	// Troubles has all of the node's own, and the weightiest of each of the first jobs. MoreJobs counts the other jobs.
	Troubles []finding
	MoreJobs int
	Tiles    []tile
	Jobs     paged[jobRow]
}

type jobRow struct {
	api.Job
	Status   status
	Kind     string
	Replicas messages.Replicas
	Serves   bool
	Complete int
}

func newJobRow(job api.Job, wrong bool) jobRow {
	row := jobRow{Job: job, Status: jobStatus(job, wrong), Kind: explain.JobType(job), Replicas: explain.Replicas(job), Serves: explain.Serves(job)}
	for _, group := range job.Groups {
		row.Complete += group.Complete
	}
	return row
}

func (c *call) describe(job troupe.Job) (api.Job, error) {
	allocs, err := c.node.Allocs(c.ctx, troupe.AllocFilter{Job: job.Key})
	return api.Describe(job, allocs), err
}

func overview(c *call) (view, error) {
	health, err := c.node.Health(c.ctx)
	if err != nil {
		return view{}, err
	}
	all, err := c.node.Jobs(c.ctx)
	jobs, present := make([]api.Job, len(all)), map[troupe.JobKey]bool{}
	for i := 0; i < len(all) && err == nil; i++ {
		jobs[i], err = c.describe(all[i])
		present[all[i].Key] = true
	}
	if err != nil {
		return view{}, err
	}
	troubles := map[troupe.JobKey][]explain.Finding{} // The node's own have no key.
	for _, f := range explain.Troubles(health, jobs, c.now) {
		troubles[f.Job] = append(troubles[f.Job], f)
	}
	own := troubles[troupe.JobKey{}]

	var rows []jobRow
	for _, job := range jobs {
		// A run that has ended is on its parent's page.
		ended := job.State == messages.JobDead && present[troupe.JobKey{Namespace: job.Key.Namespace, ID: job.Parent}]
		if wrong := len(troubles[job.Key]) > 0; wrong || !ended {
			rows = append(rows, newJobRow(job, wrong))
		}
	}
	slices.SortStableFunc(rows, func(a, b jobRow) int {
		return cmp.Or(cmp.Compare(a.Status.Tone, b.Status.Tone), cmp.Compare(a.Status.rank(), b.Status.rank()))
	})

	d := overviewData{Joined: c.node.Info().Joined(), Troubles: c.present(own), Tiles: c.nodeTiles(health, own, rows)}
	troubled := 0
	for _, row := range rows {
		if findings := troubles[row.Key]; len(findings) > 0 {
			if troubled++; troubled <= maxTroubledJobs {
				d.Troubles = append(d.Troubles, c.notable(findings, 1)...)
			}
		}
	}
	d.MoreJobs, d.Verdict = max(0, troubled-maxTroubledJobs), verdict(len(own) > 0, troubled, rows)
	d.Jobs = paginate(c, slices.DeleteFunc(rows, func(r jobRow) bool { return !c.matches(r.Key.String(), r.Kind, r.Status.Word) }))
	// The title gives no verdict, since a hidden tab is not updated.
	return view{"Overview", "overview", d}, nil
}

// verdict sums the node up. The rows are sorted, the worst first.
func verdict(nodeTroubled bool, jobsTroubled int, rows []jobRow) status {
	switch {
	case nodeTroubled && jobsTroubled > 0:
		return status{bad, "The node and " + explain.Count(jobsTroubled, "job") + " need attention"}
	case nodeTroubled:
		return status{bad, "The node needs attention"}
	case jobsTroubled == 1:
		return status{bad, "1 job needs attention"}
	case jobsTroubled > 1:
		return status{bad, explain.Count(jobsTroubled, "job") + " need attention"}
	case len(rows) == 0 || rows[0].Status.Tone == idle:
		return status{idle, "Nothing is running"}
	case rows[0].Status.Tone <= warn:
		return status{warn, "Not everything is known to be healthy"}
	case rows[0].Status.Tone == busy:
		return status{busy, "No trouble, and work is under way"}
	default:
		return status{good, "Everything is healthy"}
	}
}

func (c *call) nodeTiles(health troupe.Health, troubles []explain.Finding, rows []jobRow) []tile {
	var healthy, desired, services int
	for _, row := range rows {
		if row.Serves { // Canaries of one job must not make up for the losses of another.
			healthy, desired, services = healthy+min(row.Replicas.Healthy, row.Replicas.Desired), desired+row.Replicas.Desired, services+1
		}
	}
	info := c.node.Info()
	node := tile{Label: "Node", Status: &status{good, "no trouble"}, Note: info.Datacenter + " · " + info.Address}
	if len(troubles) > 0 {
		node.Status = &status{bad, explain.Count(len(troubles), "problem")}
	}
	tiles := []tile{{Label: "Healthy replicas", Value: fmt.Sprintf("%d of %d", healthy, desired), Note: "in " + explain.Count(services, "service")}, node}
	if info.Joined() {
		link := tile{Label: "Nomad's servers", Status: &status{good, "in contact"}, Note: health.Server}
		if health.Cluster != "" || health.Server == "" {
			link.Status = &status{bad, "out of step"}
		}
		if health.ClusterPending > 0 {
			link.Note += " " + explain.Count(health.ClusterPending, "report") + " to send"
		}
		tiles = append(tiles, link)
	}
	ctx, cancel := context.WithTimeout(c.ctx, usageTimeout)
	defer cancel()
	host, err := c.node.HostUsage(ctx)
	if err != nil {
		return tiles // The page is of use without the figures.
	}
	cores, memory, disk := float64(max(len(host.Cores), 1)), host.Memory, host.AllocDisk
	return append(tiles,
		tile{Label: "CPU", Value: fmt.Sprintf("%.0f%%", host.CPU.Percent/cores), Note: "of " + explain.Count(len(host.Cores), "core"), Used: host.CPU.Percent, Limit: 100 * cores},
		tile{Label: "Memory", Value: size(memory.Used), Note: "of " + size(memory.Total), Used: float64(memory.Used), Limit: float64(memory.Total)},
		tile{Label: "Disk", Value: size(disk.Used), Note: size(disk.Available) + " free", Used: float64(disk.Used), Limit: float64(disk.Used + disk.Available)},
	)
}

// usageTimeout keeps a disk or a driver that hangs from holding up the page that would say so.
const usageTimeout = 2 * time.Second
