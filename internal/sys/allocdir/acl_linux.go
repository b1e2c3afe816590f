package allocdir

import (
	"encoding/binary"
	"errors"
	"slices"

	"golang.org/x/sys/unix"
)

// A POSIX ACL is an extended attribute: a version, and then entries in the order of their tags and ids.
const (
	aclAttribute = "system.posix_acl_access"
	aclVersion   = 2

	aclOwner, aclUser, aclGroup, aclMask, aclOthers = 0x01, 0x02, 0x04, 0x10, 0x20
)

type aclEntry struct {
	Tag, Permissions uint16
	ID               uint32
}

// readACL returns the users whom a directory's ACL lets in.
func readACL(path string) (uids []int, err error) {
	data := make([]byte, 4096)
	size, err := unix.Getxattr(path, aclAttribute, data)
	if errors.Is(err, unix.ENODATA) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	entries := make([]aclEntry, size/binary.Size(aclEntry{}))
	if _, err := binary.Decode(data[4:], binary.LittleEndian, entries); err != nil {
		return nil, err
	}
	searches := func(e aclEntry, tag uint16) bool { return e.Tag == tag && e.Permissions&unix.X_OK != 0 }
	if !slices.ContainsFunc(entries, func(e aclEntry) bool { return searches(e, aclMask) }) {
		return nil, nil
	}
	for _, e := range entries {
		if searches(e, aclUser) {
			uids = append(uids, int(e.ID))
		}
	}
	return otherUsers(uids), nil
}

// writeACL lets these users, which are sorted, list and enter a directory, and nobody else but its owner.
func writeACL(path string, uids []int) error {
	const enter = unix.R_OK | unix.X_OK
	entries := []aclEntry{{Tag: aclOwner, Permissions: enter | unix.W_OK}}
	for _, uid := range uids {
		entries = append(entries, aclEntry{aclUser, enter, uint32(uid)})
	}
	entries = append(entries, aclEntry{Tag: aclGroup}, aclEntry{Tag: aclMask, Permissions: enter}, aclEntry{Tag: aclOthers})
	data, err := binary.Append(binary.LittleEndian.AppendUint32(nil, aclVersion), binary.LittleEndian, entries)
	if err != nil {
		return err
	}
	return unix.Setxattr(path, aclAttribute, data, 0)
}
