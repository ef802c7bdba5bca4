version: "2"

linters:
  default: standard
  enable:
    - depguard
    - errorlint
    - gocritic
    - misspell
    - revive
    - unconvert
  exclusions:
    presets:
      - std-error-handling
  settings:
    misspell:
      ignore-rules: [rela]
    # The import rule of docs/architecture.md: each package may import only those
    # before it. A rule denies one package to all that come earlier.
    depguard:
      rules:
        image:
          files: ["**/x86/**", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/image, desc: it is in a later layer}]
        pt-packet:
          files: ["**/x86/**", "**/image/**", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/pt/packet, desc: it is in a later layer}]
        perfdata:
          files: ["**/x86/**", "**/image/**", "**/pt/packet/**", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/perfdata, desc: it is in a later layer}]
        pt:
          files: ["**/x86/**", "**/image/**", "**/pt/packet/**", "**/perfdata/**", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/pt$, desc: it is in a later layer}]
        internal-ptrace:
          files: ["**/x86/**", "**/image/**", "**/pt/packet/**", "**/perfdata/**", "**/pt/*.go", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/internal/ptrace, desc: it is in a later layer}]
        record:
          files: ["**/x86/**", "**/image/**", "**/pt/packet/**", "**/perfdata/**", "**/pt/*.go", "**/internal/ptrace/**", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/record, desc: it is in a later layer}]
        trace:
          files: ["**/x86/**", "**/image/**", "**/pt/packet/**", "**/perfdata/**", "**/pt/*.go", "**/internal/ptrace/**", "**/record/**", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/trace, desc: it is in a later layer}]
        calls:
          files: ["**/x86/**", "**/image/**", "**/pt/packet/**", "**/perfdata/**", "**/pt/*.go", "**/internal/ptrace/**", "**/record/**", "**/trace/**", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/calls, desc: it is in a later layer}]
        report:
          files: ["**/x86/**", "**/image/**", "**/pt/packet/**", "**/perfdata/**", "**/pt/*.go", "**/internal/ptrace/**", "**/record/**", "**/trace/**", "**/calls/**", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/report, desc: it is in a later layer}]
        internal-listing:
          files: ["**/x86/**", "**/image/**", "**/pt/packet/**", "**/perfdata/**", "**/pt/*.go", "**/internal/ptrace/**", "**/record/**", "**/trace/**", "**/calls/**", "**/report/**", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/internal/listing, desc: it is in a later layer}]
        internal-disasm:
          files: ["**/x86/**", "**/image/**", "**/pt/packet/**", "**/perfdata/**", "**/pt/*.go", "**/internal/ptrace/**", "**/record/**", "**/trace/**", "**/calls/**", "**/report/**", "**/internal/listing/**", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/internal/disasm, desc: it is in a later layer}]
        internal-cli:
          files: ["**/x86/**", "**/image/**", "**/pt/packet/**", "**/perfdata/**", "**/pt/*.go", "**/internal/ptrace/**", "**/record/**", "**/trace/**", "**/calls/**", "**/report/**", "**/internal/listing/**", "**/internal/disasm/**", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/internal/cli, desc: it is in a later layer}]

formatters:
  enable:
    - gofmt
