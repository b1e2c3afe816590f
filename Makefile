# Programs that scripts/tools.sh fetches are used in place of missing ones.
WITH_TOOLS = PATH="$(CURDIR)/.tools/bin:$$PATH"

.PHONY: build tools test test-machine lint demo soak bench dist check-release release-fixtures

# Build the static program bin/runtime.
build:
	scripts/build.sh -o bin/runtime

# Fetch the servers that tests use: Consul, Vault, two versions of Nomad and Traefik. Prometheus comes from Debian.
tools:
	scripts/tools.sh

# Tests that need root or Docker say so and skip. With CI=true they fail. Vetting is part of lint.
test: tools
	go test -race -vet=off ./...
	CGO_ENABLED=0 go test -vet=off ./sim -run TestSweep

# Test under systemd and cgroup v2 in an emulated guest, as root. MACHINE='limits shutdown' chooses tests.
test-machine:
	scripts/test-machine.sh $(MACHINE)

# The linter's cache holds absolute paths, so checkouts must not share one.
lint:
	scripts/tools.sh golangci-lint
	$(WITH_TOOLS) GOLANGCI_LINT_CACHE="$(CURDIR)/.tools/lint-cache" golangci-lint run ./...

demo: build
	scripts/tools.sh consul
	$(WITH_TOOLS) scripts/demo.sh

# Churn with Consul restarts, which fails if memory, goroutines, descriptors, mounts or disk use grow.
SOAK = 20m
soak:
	scripts/tools.sh consul
	go test ./e2e/crash -run TestSoak -v -timeout 0 -soak $(SOAK)

# Measure Troupe beside Nomad, as root. BENCH='-help' lists the flags.
bench:
	@scripts/tools.sh consul nomad-1.6.3
	@$(WITH_TOOLS) CGO_ENABLED=0 go run ./bench $(BENCH)

# Build the archives, Debian packages and checksums in dist/. The git tag is the version.
dist:
	scripts/dist.sh

# Install Troupe in each documented way, outside the checkout, and run a job.
check-release: dist
	scripts/check-release.sh

# Record afresh, as root, the data directory and the interfaces that later releases must keep.
release-fixtures:
	go test ./e2e/release -count=1 -record
