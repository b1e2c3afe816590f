// Package cluster tests joined nodes against real Nomad servers of each version.
package cluster
