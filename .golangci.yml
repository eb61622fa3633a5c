version: "2"
run:
  build-tags: [kafka]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - gocritic
    - intrange
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
  exclusions:
    presets: [std-error-handling]
    rules:
      # What package segment marks as deprecated is there for package log.
      - path: ^(log|segment)/
        linters: [staticcheck]
        text: "SA1019: .*"
        source: (Missing|Remote|Lose|Compare|Resume|Rename|WithIndexes|IndexSizes|Fingerprint|MaxTimestampBelow|SyncErr)\b
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/strake/strake]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
