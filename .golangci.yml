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
    # The import rule of docs/architecture.md. Each rule denies a row, or one package,
    # to all that come before it.
    depguard:
      rules:
        before-formats:
          files: [
            "**/x86/**", "**/xsave/**", "**/abi/**", "**/machine/**", "**/internal/stackop/**",
            "**/internal/remark/**", "!$test",
          ]
          deny: [
            {pkg: github.com/backtrail/backtrail/internal/inflate$},
            {pkg: github.com/backtrail/backtrail/image$}, {pkg: github.com/backtrail/backtrail/pt/packet$},
            {pkg: github.com/backtrail/backtrail/perfdata$},
            {pkg: github.com/backtrail/backtrail/internal/loaded$}, {pkg: github.com/backtrail/backtrail/core$},
            {pkg: github.com/backtrail/backtrail/internal/perfmap$},
          ]
        before-engines:
          files: [
            "**/x86/**", "**/xsave/**", "**/abi/**", "**/machine/**", "**/internal/stackop/**",
            "**/internal/remark/**", "**/internal/inflate/**", "**/image/**", "**/pt/packet/**",
            "**/perfdata/**", "**/internal/loaded/**", "**/core/**", "**/internal/perfmap/**", "!$test",
          ]
          deny: [
            {pkg: github.com/backtrail/backtrail/pt$}, {pkg: github.com/backtrail/backtrail/internal/cfi$},
            {pkg: github.com/backtrail/backtrail/internal/flow$}, {pkg: github.com/backtrail/backtrail/funcs$},
            {pkg: github.com/backtrail/backtrail/internal/intervals$},
            {pkg: github.com/backtrail/backtrail/unwind$},
            {pkg: github.com/backtrail/backtrail/internal/source$},
            {pkg: github.com/backtrail/backtrail/internal/choose$},
            {pkg: github.com/backtrail/backtrail/internal/carry$},
            {pkg: github.com/backtrail/backtrail/internal/trial$},
          ]
        before-linux:
          files: [
            "**/x86/**", "**/xsave/**", "**/abi/**", "**/machine/**", "**/internal/stackop/**",
            "**/internal/remark/**", "**/internal/inflate/**", "**/image/**", "**/pt/packet/**",
            "**/perfdata/**", "**/internal/loaded/**", "**/core/**", "**/internal/perfmap/**", "**/pt/*.go",
            "**/internal/cfi/**", "**/internal/flow/**", "**/funcs/**", "**/internal/intervals/**",
            "**/unwind/**", "**/internal/source/**", "**/internal/choose/**", "**/internal/carry/**",
            "**/internal/trial/**", "!$test",
          ]
          deny: [
            {pkg: github.com/backtrail/backtrail/internal/ptrace$},
            {pkg: github.com/backtrail/backtrail/internal/perfevent$},
            {pkg: github.com/backtrail/backtrail/internal/translate$},
            {pkg: github.com/backtrail/backtrail/internal/standin$},
            {pkg: github.com/backtrail/backtrail/internal/guardian$},
            {pkg: github.com/backtrail/backtrail/internal/hardware$},
            {pkg: github.com/backtrail/backtrail/process$}, {pkg: github.com/backtrail/backtrail/record$},
            {pkg: github.com/backtrail/backtrail/probe$},
          ]
        before-meaning:
          files: [
            "**/x86/**", "**/xsave/**", "**/abi/**", "**/machine/**", "**/internal/stackop/**",
            "**/internal/remark/**", "**/internal/inflate/**", "**/image/**", "**/pt/packet/**",
            "**/perfdata/**", "**/internal/loaded/**", "**/core/**", "**/internal/perfmap/**", "**/pt/*.go",
            "**/internal/cfi/**", "**/internal/flow/**", "**/funcs/**", "**/internal/intervals/**",
            "**/unwind/**", "**/internal/source/**", "**/internal/choose/**", "**/internal/carry/**",
            "**/internal/trial/**", "**/internal/ptrace/**", "**/internal/perfevent/**",
            "**/internal/translate/**", "**/internal/standin/**", "**/internal/guardian/**",
            "**/internal/hardware/**", "**/process/**", "**/record/**", "**/probe/**", "!$test",
          ]
          deny: [
            {pkg: github.com/backtrail/backtrail/trace$}, {pkg: github.com/backtrail/backtrail/calls$},
            {pkg: github.com/backtrail/backtrail/internal/profile$},
            {pkg: github.com/backtrail/backtrail/internal/inspect$},
            {pkg: github.com/backtrail/backtrail/internal/accuracy$},
          ]
        before-output:
          files: [
            "**/x86/**", "**/xsave/**", "**/abi/**", "**/machine/**", "**/internal/stackop/**",
            "**/internal/remark/**", "**/internal/inflate/**", "**/image/**", "**/pt/packet/**",
            "**/perfdata/**", "**/internal/loaded/**", "**/core/**", "**/internal/perfmap/**", "**/pt/*.go",
            "**/internal/cfi/**", "**/internal/flow/**", "**/funcs/**", "**/internal/intervals/**",
            "**/unwind/**", "**/internal/source/**", "**/internal/choose/**", "**/internal/carry/**",
            "**/internal/trial/**", "**/internal/ptrace/**", "**/internal/perfevent/**",
            "**/internal/translate/**", "**/internal/standin/**", "**/internal/guardian/**",
            "**/internal/hardware/**", "**/process/**", "**/record/**", "**/probe/**", "**/trace/**",
            "**/calls/**", "**/internal/profile/**", "**/internal/inspect/**", "**/internal/accuracy/**",
            "!$test",
          ]
          deny: [
            {pkg: github.com/backtrail/backtrail/report$},
            {pkg: github.com/backtrail/backtrail/internal/listing$},
            {pkg: github.com/backtrail/backtrail/internal/disasm$},
            {pkg: github.com/backtrail/backtrail/internal/codelist$},
            {pkg: github.com/backtrail/backtrail/internal/regs$},
            {pkg: github.com/backtrail/backtrail/internal/calllog$},
            {pkg: github.com/backtrail/backtrail/internal/cpuinfo$},
          ]
        before-program:
          files: [
            "**/x86/**", "**/xsave/**", "**/abi/**", "**/machine/**", "**/internal/stackop/**",
            "**/internal/remark/**", "**/internal/inflate/**", "**/image/**", "**/pt/packet/**",
            "**/perfdata/**", "**/internal/loaded/**", "**/core/**", "**/internal/perfmap/**", "**/pt/*.go",
            "**/internal/cfi/**", "**/internal/flow/**", "**/funcs/**", "**/internal/intervals/**",
            "**/unwind/**", "**/internal/source/**", "**/internal/choose/**", "**/internal/carry/**",
            "**/internal/trial/**", "**/internal/ptrace/**", "**/internal/perfevent/**",
            "**/internal/translate/**", "**/internal/standin/**", "**/internal/guardian/**",
            "**/internal/hardware/**", "**/process/**", "**/record/**", "**/probe/**", "**/trace/**",
            "**/calls/**", "**/internal/profile/**", "**/internal/inspect/**", "**/internal/accuracy/**",
            "**/report/**", "**/internal/listing/**", "**/internal/disasm/**", "**/internal/codelist/**",
            "**/internal/regs/**", "**/internal/calllog/**", "**/internal/cpuinfo/**", "!$test",
          ]
          deny: [
            {pkg: github.com/backtrail/backtrail/internal/cli$},
          ]
        left-of-xsave:
          files: ["**/x86/**", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/xsave$}]
        left-of-abi:
          files: ["**/x86/**", "**/xsave/**", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/abi$}]
        left-of-machine:
          files: ["**/x86/**", "**/xsave/**", "**/abi/**", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/machine$}]
        left-of-pt-packet:
          files: ["**/image/**", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/pt/packet$}]
        left-of-perfdata:
          files: ["**/image/**", "**/pt/packet/**", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/perfdata$}]
        left-of-core:
          files: ["**/image/**", "**/pt/packet/**", "**/perfdata/**", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/core$}]
        left-of-funcs:
          files: ["**/pt/*.go", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/funcs$}]
        left-of-unwind:
          files: ["**/pt/*.go", "**/funcs/**", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/unwind$}]
        left-of-internal-perfevent:
          files: ["**/internal/ptrace/**", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/internal/perfevent$}]
        left-of-internal-translate:
          files: ["**/internal/ptrace/**", "**/internal/perfevent/**", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/internal/translate$}]
        left-of-process:
          files: ["**/internal/ptrace/**", "**/internal/perfevent/**", "**/internal/translate/**", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/process$}]
        left-of-record:
          files: ["**/internal/ptrace/**", "**/internal/perfevent/**", "**/internal/translate/**", "**/process/**", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/record$}]
        left-of-probe:
          files: ["**/internal/ptrace/**", "**/internal/perfevent/**", "**/internal/translate/**", "**/process/**", "**/record/**", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/probe$}]
        left-of-calls:
          files: ["**/trace/**", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/calls$}]

formatters:
  enable:
    - gofmt
