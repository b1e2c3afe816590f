package driverconfig

import "time"

// Docker is the config of the docker driver.
type Docker struct {
	Image            string
	Load             string // an image archive below local/
	ForcePull        bool
	ImagePullTimeout time.Duration
	Auth             *Auth
	AuthSoftFail     bool

	Entrypoint  []string
	Command     string
	Args        []string
	WorkDir     string
	Interactive bool
	TTY         bool
	Init        bool
	Labels      map[string]string
	Logging     *Logging

	NetworkMode      string
	NetworkAliases   []string
	IPv4Address      string
	MacAddress       string
	Hostname         string
	Ports            []string
	PortMap          map[string]int
	ExtraHosts       []string
	DNSServers       []string
	DNSSearchDomains []string
	DNSOptions       []string

	Volumes        []string
	VolumeDriver   string
	Mounts         []Mount // from mount blocks and the mounts list
	Devices        []Device
	ReadonlyRootfs bool

	Privileged      bool
	CapAdd, CapDrop []string
	SecurityOpt     []string
	GroupAdd        []string
	IPCMode         string
	PIDMode         string
	Ulimit          map[string]string
	Sysctl          map[string]string
	ShmSize         int64
	PidsLimit       int64
	CPUHardLimit    bool
	MemoryHardLimit int64 // MiB
}

// Auth holds registry credentials.
type Auth struct {
	Username, Password, Email, ServerAddress string
}

// Logging chooses Docker's log driver.
type Logging struct {
	Type   string
	Config map[string]string
}

// Mount is a bind, volume or tmpfs mount.
type Mount struct {
	Type, Source, Target string
	ReadOnly             bool
	Propagation          string
	NoCopy               bool
	VolumeLabels         map[string]string
	VolumeDriver         string
	VolumeOptions        map[string]string
	TmpfsSize            int64
	TmpfsMode            uint32
}

// Device makes a host device visible in a container.
type Device struct {
	HostPath, ContainerPath, CgroupPermissions string
}
