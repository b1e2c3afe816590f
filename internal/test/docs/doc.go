// Package docs holds the tests that keep the manual true to the tree.
package docs
