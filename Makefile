# Plain `go test ./...` needs nothing but Go. These are the longer runs.

FUZZTIME ?= 3m

.PHONY: build test lint crash simulate repairs chaos fuzz interop bench dist

build:
	go build -o strake ./cmd/strake

test:
	go test ./...

# Each checkout has a cache of its own, for the reason in .ci/run.
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/.lint-cache
lint:
	golangci-lint run ./...
	cd bench && golangci-lint run ./...

# Every crash state and injected fault, where `go test` takes a seeded share.
crash:
	go test -count=1 -timeout 3h -v ./internal/crashtest -long

# The long simulation of log/replica, and then the same without each safeguard, which must fail.
simulate:
	go test -count=1 -timeout 3h -v ./log/replica -run TestNoAcknowledged -histories 100000
	go test -count=1 -timeout 3h -v ./log/replica -run TestTheSimulationFails -mutate

# The slower tests of a cluster's repair and failover, and many histories of its state machine.
repairs:
	go test -count=1 -timeout 1h -v ./broker/internal/clustertest -repairs
	go test -count=1 -timeout 1h -v ./broker/internal/control -histories 2000

# Real processes under faults for thirty minutes, as in CHAOSFLAGS='-duration 2m -seeds 1 -seed 7'.
# Then a broker that does not wait for its followers, which must fail, and power loss of a whole cluster.
chaos:
	go test -count=1 -timeout 0 -v ./internal/chaos -run TestNothingIsLost -duration 30m $(CHAOSFLAGS)
	go test -count=1 -v ./internal/chaos -run TestTheCheckerNotices -mutate
	go test -count=1 -v ./broker/internal/clustertest -run TestNothingAcknowledgedIsLostWhenAllNodesLosePower -power-clusters 10 -power-losses 4

# Each fuzz target in turn, for FUZZTIME. Minimizing would take most of it.
fuzz:
	@set -e; git grep -o '^func Fuzz[A-Za-z0-9]*' -- '*_test.go' | while IFS=': ' read -r file _ target; do \
		echo "== $$file $$target"; \
		go test "./$$(dirname "$$file")" -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 1x; \
	done

# Against Apache Kafka and its clients. Needs JDK 17, Maven and kcat.
# franz-go's tests also need unshare and ip; KGO_TEST_RECORDS=5000 shortens them.
interop:
	go test -tags kafka -count=1 -p 1 -timeout 1h $$(git grep -l '^//go:build kafka' -- '*_test.go' | xargs -n 1 dirname | sort -u | sed 's|^|./|')

bench:
	cd bench && go run . $(BENCHFLAGS)

dist:
	@set -e; for os in linux darwin; do for arch in amd64 arm64; do \
		echo dist/strake-$$os-$$arch; \
		CGO_ENABLED=0 GOOS=$$os GOARCH=$$arch go build -trimpath -o dist/strake-$$os-$$arch ./cmd/strake; \
	done; done
