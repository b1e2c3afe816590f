package allocdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"strconv"
	"strings"
	"syscall"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/messages"
)

// Owner is who a task's files belong to.
type Owner struct {
	UID, GID int
	// Foreign is set if the task's user is known only inside its image. The files then
	// belong to the agent, and secrets are world-readable. The task's directory keeps the
	// host's users out, and the driver mounts its subdirectories into the container.
	Foreign bool
}

var self = Owner{UID: os.Geteuid(), GID: os.Getegid()}

// Self returns the owner of what this process creates.
func Self() Owner { return self }

// Account is a user of this machine.
type Account struct {
	UID, GID   int
	Name, Home string
}

// OwnerOf returns the owner for a task whose driver has these traits. The user may be empty.
func OwnerOf(traits messages.DriverTraits, name string) (Owner, error) {
	switch {
	case traits.ImageUser:
		return ImageOwner(name), nil
	case name == "" && traits.DefaultUser != "" && self.UID == 0:
		name = traits.DefaultUser
	case name == "":
		return self, nil
	}
	account, err := LookupAccount(name)
	if err != nil {
		return Owner{}, err
	}
	if self.UID != 0 && account.UID != self.UID {
		return Owner{}, fmt.Errorf("only an agent that runs as root can run a task as user %q; remove the task's user", name)
	}
	return Owner{UID: account.UID, GID: account.GID}, nil
}

// ImageOwner returns the owner for a task whose user is defined in its image.
func ImageOwner(name string) Owner {
	uidText, gidText, _ := strings.Cut(name, ":")
	uid, ok := number(uidText)
	if !ok || uid == 0 || self.UID != 0 { // Root in a container often switches to another user.
		return Owner{UID: self.UID, GID: self.GID, Foreign: true}
	}
	gid, _ := number(gidText)
	return Owner{UID: uid, GID: gid}
}

// LookupAccount finds USER or USER:GROUP, each a name or a number. A number needs
// no entry in the user database. The empty name is the agent's own user.
func LookupAccount(spec string) (Account, error) {
	if spec == "" {
		spec = strconv.Itoa(self.UID) + ":" + strconv.Itoa(self.GID)
	}
	name, group, hasGroup := strings.Cut(spec, ":")
	lookup := user.Lookup
	uid, numeric := number(name)
	if numeric {
		lookup = user.LookupId
	}
	account := Account{UID: uid, GID: uid, Name: name, Home: "/"}
	if found, err := lookup(name); err == nil {
		account.UID, _ = number(found.Uid)
		account.GID, _ = number(found.Gid)
		account.Name, account.Home = found.Username, found.HomeDir
	} else if _, unknown := errors.AsType[user.UnknownUserError](err); unknown {
		return Account{}, fmt.Errorf("there is no user %q on this machine; create it or change the task's user", name)
	} else if !numeric || driver.IsNodeTrouble(err) {
		return Account{}, fmt.Errorf("look up user %q: %w", name, err)
	}
	if gid, ok := number(group); ok {
		account.GID = gid
	} else if hasGroup {
		found, err := user.LookupGroup(group)
		if err != nil {
			return Account{}, fmt.Errorf("the task's user %q: %w", spec, err)
		}
		account.GID, _ = number(found.Gid)
	}
	return account, nil
}

// Groups returns the account's group and its supplementary ones.
func (a Account) Groups() ([]uint32, error) {
	groups := []uint32{uint32(a.GID)}
	ids, err := (&user.User{Username: a.Name, Gid: strconv.Itoa(a.GID)}).GroupIds()
	if driver.IsNodeTrouble(err) { // Any other error means that it has no supplementary groups.
		return nil, err
	}
	for _, text := range ids {
		if gid, ok := number(text); ok && gid != a.GID {
			groups = append(groups, uint32(gid))
		}
	}
	return groups, nil
}

// number refuses the id with all bits set, which means "no change" to the kernel.
func number(text string) (int, bool) {
	n, err := strconv.ParseUint(text, 10, 32)
	if err != nil || n == 1<<32-1 {
		return 0, false
	}
	return int(n), true
}

// Owner returns the owner that the task's directory was prepared for.
func (t Task) Owner() (Owner, error) {
	info, err := t.Stat(".")
	if err != nil {
		return Owner{}, err
	}
	return ownerOfDir(info), nil
}

func ownerOfDir(info fs.FileInfo) Owner {
	stat := info.Sys().(*syscall.Stat_t)
	return Owner{UID: int(stat.Uid), GID: int(stat.Gid), Foreign: info.Mode().Perm() == foreignMode}
}
