description: "Strict POSIX shell: no network, no root, nothing writable but /tmp and the working directory."
image: alpine:3.22
interpreter: [/bin/sh, -ec]
user: nobody
read_only_root: true
cpu: 1
memory: 256Mi
command_timeout_seconds: 60
