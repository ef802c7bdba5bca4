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
          files:
            - &facts1 "**/{x86,xsave,abi,machine}/**"
            - &facts2 "**/internal/{stackop,remark}/**"
            - "!$test"
          deny:
            - pkg: github.com/backtrail/backtrail/internal/inflate$
            - pkg: github.com/backtrail/backtrail/internal/unpack$
            - pkg: github.com/backtrail/backtrail/internal/filekind$
            - pkg: github.com/backtrail/backtrail/internal/debuginfod$
            - pkg: github.com/backtrail/backtrail/internal/buildid$
            - pkg: github.com/backtrail/backtrail/internal/mangled$
            - pkg: github.com/backtrail/backtrail/internal/innards$
            - pkg: github.com/backtrail/backtrail/image$
            - pkg: github.com/backtrail/backtrail/pt/packet$
            - pkg: github.com/backtrail/backtrail/internal/perfwire$
            - pkg: github.com/backtrail/backtrail/perfdata$
            - pkg: github.com/backtrail/backtrail/internal/perfwrite$
            - pkg: github.com/backtrail/backtrail/internal/loaded$
            - pkg: github.com/backtrail/backtrail/core$
            - pkg: github.com/backtrail/backtrail/internal/perfmap$
            - pkg: github.com/backtrail/backtrail/internal/jitdump$
            - pkg: github.com/backtrail/backtrail/internal/kallsyms$
            - pkg: github.com/backtrail/backtrail/internal/perfarchive$
        before-engines:
          files:
            - &formats1 "**/{image,pt/packet,perfdata,core}/**"
            - &formats2 "**/internal/{inflate,unpack,filekind,debuginfod,buildid,mangled,innards,perfwire,perfwrite,loaded,perfmap,jitdump,kallsyms,perfarchive}/**"
            - *facts1
            - *facts2
            - "!$test"
          deny:
            - pkg: github.com/backtrail/backtrail/pt$
            - pkg: github.com/backtrail/backtrail/internal/cfi$
            - pkg: github.com/backtrail/backtrail/internal/flow$
            - pkg: github.com/backtrail/backtrail/funcs$
            - pkg: github.com/backtrail/backtrail/internal/intervals$
            - pkg: github.com/backtrail/backtrail/unwind$
            - pkg: github.com/backtrail/backtrail/internal/source$
            - pkg: github.com/backtrail/backtrail/internal/binary/symbolize$
            - pkg: github.com/backtrail/backtrail/internal/binary/match$
            - pkg: github.com/backtrail/backtrail/internal/choose$
            - pkg: github.com/backtrail/backtrail/internal/carry$
            - pkg: github.com/backtrail/backtrail/internal/trial$
            - pkg: github.com/backtrail/backtrail/internal/foreign$
            - pkg: github.com/backtrail/backtrail/internal/tally$
            - pkg: github.com/backtrail/backtrail/internal/edges$
            - pkg: github.com/backtrail/backtrail/internal/syscalls$
            - pkg: github.com/backtrail/backtrail/coverage$
        before-linux:
          files:
            - &engines1 "**/{funcs,unwind,coverage}/**"
            - &engines2 "**/pt/*.go"
            - &engines3 "**/internal/{cfi,flow,intervals,source,binary/symbolize,binary/match,choose,carry,trial,foreign,tally,edges,syscalls}/**"
            - *facts1
            - *facts2
            - *formats1
            - *formats2
            - "!$test"
          deny:
            - pkg: github.com/backtrail/backtrail/internal/linux/ptrace$
            - pkg: github.com/backtrail/backtrail/internal/linux/tracee$
            - pkg: github.com/backtrail/backtrail/internal/engine/leftover$
            - pkg: github.com/backtrail/backtrail/internal/linux/mapped$
            - pkg: github.com/backtrail/backtrail/internal/linux/signals$
            - pkg: github.com/backtrail/backtrail/internal/linux/launch$
            - pkg: github.com/backtrail/backtrail/internal/perfevent$
            - pkg: github.com/backtrail/backtrail/internal/translate$
            - pkg: github.com/backtrail/backtrail/internal/standin$
            - pkg: github.com/backtrail/backtrail/internal/guardian$
            - pkg: github.com/backtrail/backtrail/internal/hardware$
            - pkg: github.com/backtrail/backtrail/process$
            - pkg: github.com/backtrail/backtrail/record$
            - pkg: github.com/backtrail/backtrail/probe$
        before-meaning:
          files:
            - &linux1 "**/{process,record,probe}/**"
            - &linux2 "**/internal/{linux/ptrace,linux/tracee,engine/leftover,linux/mapped,linux/signals,linux/launch,perfevent,translate,standin,guardian,hardware}/**"
            - *facts1
            - *facts2
            - *formats1
            - *formats2
            - *engines1
            - *engines2
            - *engines3
            - "!$test"
          deny:
            - pkg: github.com/backtrail/backtrail/trace$
            - pkg: github.com/backtrail/backtrail/internal/rewind$
            - pkg: github.com/backtrail/backtrail/calls$
            - pkg: github.com/backtrail/backtrail/internal/calltree$
            - pkg: github.com/backtrail/backtrail/internal/shown$
            - pkg: github.com/backtrail/backtrail/internal/reach$
            - pkg: github.com/backtrail/backtrail/internal/timeline$
            - pkg: github.com/backtrail/backtrail/internal/profile$
            - pkg: github.com/backtrail/backtrail/internal/inspect$
            - pkg: github.com/backtrail/backtrail/internal/accuracy$
        before-output:
          files:
            - &meaning1 "**/{trace,calls}/**"
            - &meaning2 "**/internal/{rewind,calltree,shown,reach,timeline,profile,inspect,accuracy}/**"
            - *facts1
            - *facts2
            - *formats1
            - *formats2
            - *engines1
            - *engines2
            - *engines3
            - *linux1
            - *linux2
            - "!$test"
          deny:
            - pkg: github.com/backtrail/backtrail/internal/explain$
            - pkg: github.com/backtrail/backtrail/report$
            - pkg: github.com/backtrail/backtrail/internal/listing$
            - pkg: github.com/backtrail/backtrail/internal/disasm$
            - pkg: github.com/backtrail/backtrail/internal/codelist$
            - pkg: github.com/backtrail/backtrail/internal/regs$
            - pkg: github.com/backtrail/backtrail/internal/calllog$
            - pkg: github.com/backtrail/backtrail/internal/cpuinfo$
            - pkg: github.com/backtrail/backtrail/internal/focus$
            - pkg: github.com/backtrail/backtrail/internal/wire$
            - pkg: github.com/backtrail/backtrail/internal/perfetto$
            - pkg: github.com/backtrail/backtrail/internal/viewer$
            - pkg: github.com/backtrail/backtrail/internal/export$
            - pkg: github.com/backtrail/backtrail/internal/diff$
        before-program:
          files:
            - &output1 "**/report/**"
            - &output2 "**/internal/{explain,listing,disasm,codelist,regs,calllog,cpuinfo,focus,wire,perfetto,viewer,export,diff}/**"
            - *facts1
            - *facts2
            - *formats1
            - *formats2
            - *engines1
            - *engines2
            - *engines3
            - *linux1
            - *linux2
            - *meaning1
            - *meaning2
            - "!$test"
          deny:
            - pkg: github.com/backtrail/backtrail/internal/cli$
            - pkg: github.com/backtrail/backtrail/internal/manpages$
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
          files: ["**/internal/linux/ptrace/**", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/internal/perfevent$}]
        left-of-internal-translate:
          files: ["**/internal/linux/ptrace/**", "**/internal/perfevent/**", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/internal/translate$}]
        left-of-process:
          files: ["**/internal/linux/ptrace/**", "**/internal/perfevent/**", "**/internal/translate/**", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/process$}]
        left-of-record:
          files: ["**/internal/linux/ptrace/**", "**/internal/perfevent/**", "**/internal/translate/**", "**/process/**", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/record$}]
        left-of-probe:
          files: ["**/internal/linux/ptrace/**", "**/internal/perfevent/**", "**/internal/translate/**", "**/process/**", "**/record/**", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/probe$}]
        left-of-calls:
          files: ["**/trace/**", "!$test"]
          deny: [{pkg: github.com/backtrail/backtrail/calls$}]

formatters:
  enable:
    - gofmt
