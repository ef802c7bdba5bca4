package accuracy

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
)

const wantRules, wantF = 0.995, 0.97

const libraries = "/usr/lib/x86_64-linux-gnu/"

func measure(t *testing.T, path string, headless bool) Result {
	t.Helper()
	result, err := Measure(path, Options{Headless: headless})
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func (r Result) require(t *testing.T, rules float64) {
	t.Helper()
	t.Logf("\n%s\n%v", Heading, r)
	if r.Rules() < rules || r.StrictCFA() < rules || r.F() < wantF {
		t.Errorf("want %.1f%% of the rules and an F of %.2f", 100*rules, wantF)
	}
}

func TestSystemBinaries(t *testing.T) {
	testenv.LinuxAMD64(t)
	for _, path := range []string{
		libraries + "libsqlite3.so.0", "/usr/bin/lua5.4", "/usr/bin/python3.11", libraries + "libstdc++.so.6",
		libraries + "libc.so.6", "/usr/lib32/libstdc++.so.6",
	} {
		t.Run(filepath.Base(path), func(t *testing.T) { measure(t, testenv.File(t, path), false).require(t, wantRules) })
	}
}

func compileC(t *testing.T, compiler string, flags ...string) string {
	t.Helper()
	if strings.Contains(fmt.Sprint(flags), "-m32") {
		testenv.Header(t, "stdio.h", "libc6-dev-i386", "-m32")
	}
	return testenv.Compile(t, compiler, "shapes", append(flags, "testdata/shapes.c")...)
}

func TestFixtures(t *testing.T) {
	for _, compiler := range []string{"gcc", "clang"} {
		for _, bits := range []string{"-m64", "-m32"} {
			for _, level := range []string{"-O0", "-O2", "-O3", "-Os"} {
				t.Run(compiler+bits+level, func(t *testing.T) {
					program := compileC(t, compiler, bits, level)
					measure(t, program, false).require(t, wantRules)
					compareWithReadelf(t, program, wantRules)
				})
			}
		}
	}
}

// These are small, and their tables are wrong at a few instructions: see
// docs/intervals.md.
const wantRulesOfVariants = 0.99

func TestOtherWaysToBuild(t *testing.T) {
	const hardened = "-fcf-protection -fstack-clash-protection -fstack-protector-strong -fno-plt"
	for _, build := range []string{
		"gcc " + hardened, "gcc -m32 " + hardened, "clang " + hardened, "clang -m32 " + hardened,
		"gcc -fno-pie -no-pie", "gcc -m32 -fno-pie -no-pie", "gcc -fno-omit-frame-pointer",
		"gcc -Wl,-z,noseparate-code", "gcc -static", "musl-gcc -static",
	} {
		t.Run(build, func(t *testing.T) {
			words := strings.Fields(build)
			program := compileC(t, words[0], append(words[1:], "-O2")...)
			measure(t, program, false).require(t, wantRulesOfVariants)
			measure(t, program, true).require(t, wantRulesOfVariants)
		})
	}
}

func TestLandingPads(t *testing.T) {
	for _, compiler := range []string{"g++", "clang++"} {
		t.Run(compiler, func(t *testing.T) {
			program := testenv.Compile(t, compiler, "throws", "-O2", "-std=c++17", "testdata/throws.cc")
			measure(t, program, false).require(t, wantRules)
			compareWithReadelf(t, program, wantRules)
		})
	}
}

// The measure must be able to fail.
func TestWrongTablesScoreBadly(t *testing.T) {
	program := testenv.Compile(t, "gcc", "wrong", "-nostdlib", "-static", "testdata/wrong.s")
	want := Result{Instructions: 9, Equal: 6, Wrong: 2, Plain: 9, Strict: 7, True: 3, Found: 2, Both: 2}
	if got := measure(t, program, false); got != want {
		t.Errorf("got %#v, want %#v", got, want)
	}
}
