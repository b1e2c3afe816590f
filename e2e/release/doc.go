// Package release holds Troupe to what earlier releases promised.
//
// # Interfaces
//
// testdata/go.txt, cli.txt and http.txt list the Go API, the commands with their flags, and
// the HTTP routes. The Go API is derived from testdata/documented.txt, the names that the manual
// and the examples show. An entry that is gone or has changed fails the test. A new one
// does not, and is promised once it has been added:
//
//	go test ./e2e/release -update
//
// # Data directories
//
// Each testdata/storeN-journalM.tar.gz is a data directory in those formats, written by
// testdata/record. All of them must open whole. After raising a format version, keep the
// old files, and add one for the new version, as root on Linux:
//
//	go test ./e2e/release -run DataDirectory -record
//
// # Backups
//
// Each testdata/formatN-storeM.backup must make a node. Add one for a new format in the same way:
//
//	go test ./e2e/release -run StoredBackup -record
//
// # Starting over
//
// `make release-fixtures` replaces the three lists and the data directory of the current
// formats. That forgives every break, so it is for a format or an entry that no release has had.
package release
