description: "Strict Node.js: no network, no root, nothing writable but /tmp and the working directory."
image: node:22-slim
interpreter: [node, -e]
user: nobody
read_only_root: true
cpu: 1
memory: 256Mi
command_timeout_seconds: 60
