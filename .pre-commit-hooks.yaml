- id: tirx-check
  name: tirx check
  description: Finds errors, races and overruns in TVMScript kernels, with no GPU.
  entry: tirx check
  language: python
  types_or: [python, jupyter]
  require_serial: true # one process keeps its workers warm
  minimum_pre_commit_version: "2.9.2"
