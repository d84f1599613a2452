description: "Strict Bash: no network, no root, nothing writable but /tmp and the working directory."
image: bash:5.2
interpreter: [bash, -ec]
user: nobody
read_only_root: true
cpu: 1
memory: 256Mi
command_timeout_seconds: 60
