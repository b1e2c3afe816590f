# Programs that scripts/tools.sh fetches are used in place of missing ones.
WITH_TOOLS = PATH="$(CURDIR)/.tools/bin:$$PATH"

.PHONY: build tools test lint demo soak

# Build the static program bin/runtime.
build:
	CGO_ENABLED=0 go build -trimpath -ldflags='-s -w' -o bin/runtime ./cmd/runtime

# Fetch the servers that tests use: Consul, Vault and two versions of Nomad.
tools:
	scripts/tools.sh

# Tests that need root or Docker say so and skip. With CI=true they fail.
test: tools
	go test -race ./...

lint:
	scripts/tools.sh golangci-lint
	$(WITH_TOOLS) golangci-lint run ./...

demo: build
	scripts/tools.sh consul
	$(WITH_TOOLS) scripts/demo.sh

# Churn with Consul restarts, which fails if memory, goroutines, descriptors, mounts or disk use grow.
SOAK = 20m
soak:
	scripts/tools.sh consul
	go test ./e2e/crash -run TestSoak -v -timeout 0 -soak $(SOAK)
