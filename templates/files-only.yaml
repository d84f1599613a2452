description: The workspace template with commands turned off.
extends: workspace
allow_execute: false
