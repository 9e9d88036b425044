{
  "name": "promoted",
  "version": "20270106-070112-316",
  "module": "flowsift",
  "api_version": "v1",
  "labels": {},
  "options": {},
  "metadata": {},
  "signatures": {},
  "context": {
    "framework_name": "flowsift",
    "framework_versions": {},
    "bentoml_version": "1.4.40",
    "python_version": "3.15.1"
  },
  "creation_time": "2027-01-06T07:01:12.316000+00:00"
}