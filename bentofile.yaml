# `flowsift image` builds from this file, with `models` set to the exact versions that were asked for.
service: service.app:Flowsift
name: flowsift
include:
  - /flowsift/
  - /service/
  - /training/
  - /images/
  - /loadtests/
  - /pyproject.toml
  - /constraints.txt
  - /README.md
models: []
python:
  lock_packages: false  # constraints.txt pins them, and a lock would record the index's address
docker:
  base_image: python:3.15-slim-bookworm  # required: BentoML's own base images do not support 3.15
  dockerfile_template: images/Dockerfile.j2  # BentoML's own installs compilers and git
