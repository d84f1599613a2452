VERSION ?= 0.1.0
# Where Terraform and OpenTofu both look for providers without being told.
PLUGIN_DIR ?= $(HOME)/.terraform.d/plugins

NAME := terraform-provider-sandbox
AGENT := internal/agent/program/bin
PLATFORM = $(shell go env GOOS)_$(shell go env GOARCH)
export PATH := $(CURDIR)/.tools/bin:$(PATH):/usr/sbin
export CHECKPOINT_DISABLE := 1
export AWS_EC2_METADATA_DISABLED := true
export CGO_ENABLED := 0

.PHONY: build agent install demo test test-vm lint cross fmt clean

build: agent
	go build -tags embedagent -ldflags '-s -w -X main.version=$(VERSION)' -o bin/$(NAME) .

agent:
	@mkdir -p $(AGENT)
	@for arch in amd64 arm64; do \
		GOOS=linux GOARCH=$$arch go build -trimpath -buildvcs=false -ldflags '-s -w' \
			-o $(AGENT)/sandbox-agent-$$arch ./internal/agent/cmd/sandbox-agent && \
		gzip -nc $(AGENT)/sandbox-agent-$$arch >$(AGENT)/sandbox-agent-$$arch.gz || exit; \
	done
	@cat $(AGENT)/*.gz | cksum >$(AGENT)/identity

install: build
	@for host in registry.terraform.io registry.opentofu.org; do \
		dir="$(PLUGIN_DIR)/$$host/sandbox-iac/sandbox/$(VERSION)/$(PLATFORM)" && mkdir -p "$$dir" && \
		install -m 755 bin/$(NAME) "$$dir/$(NAME)_v$(VERSION)" && echo "installed in $$dir" || exit; \
	done

demo:
	@scripts/tools.sh demo
	@$(MAKE) --no-print-directory install PLUGIN_DIR="$(CURDIR)/.demo/plugins"
	@scripts/demo.sh

test:
	@scripts/tools.sh test
	@scripts/test.sh

# Not part of CI: without KVM it takes many minutes.
test-vm:
	@scripts/tools.sh vm
	@scripts/test-vm.sh

lint: cross
	@scripts/tools.sh lint
	go vet ./...
	golangci-lint run

cross:
	GOOS=darwin GOARCH=arm64 go build ./...
	GOOS=windows GOARCH=amd64 go build ./...

fmt:
	@scripts/tools.sh lint
	golangci-lint fmt

clean:
	rm -rf bin $(AGENT)
