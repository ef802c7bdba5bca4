package diff

import (
	"bufio"
	"encoding/json"
	"io"
)

var sideNames = [2]string{"a", "b"}

// WriteJSON writes one object a line, each with its kind. limit is as for [Result.WriteText].
func (r *Result) WriteJSON(w io.Writer, limit int) error {
	out := bufio.NewWriter(w)
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	for _, line := range r.jsonLines(limit) {
		if err := encoder.Encode(line); err != nil {
			return err
		}
	}
	return out.Flush()
}

type (
	summaryLine struct {
		Kind             string `json:"kind"`
		Same             bool   `json:"same"`
		A                uint64 `json:"a"`
		B                uint64 `json:"b"`
		Change           int64  `json:"change"`
		BranchesSetAside int    `json:"branches_set_aside"`
		RoundsA          uint64 `json:"rounds_a,omitempty"`
		RoundsB          uint64 `json:"rounds_b,omitempty"`
		RoundsChange     int64  `json:"rounds_change,omitempty"`
	}
	partingLine struct {
		Kind string `json:"kind"`
		*Place
		*Parting
		A *Place `json:"a"`
		B *Place `json:"b"`
	}
	threadLine struct {
		Kind   string `json:"kind"`
		Only   string `json:"only"`
		Thread string `json:"thread"`
		Name   name   `json:"thread_name"`
	}
	branchLine struct {
		Kind string `json:"kind"`
		Only string `json:"only,omitempty"`
		Place
		A []Way `json:"a"`
		B []Way `json:"b"`
	}
	functionLine struct {
		Kind string `json:"kind"`
		Only string `json:"only,omitempty"`
		Function
	}
	byNameLine struct {
		Kind      string `json:"kind"`
		Module    name   `json:"module"`
		Generated bool   `json:"generated"`
		A         uint64 `json:"a"`
		B         uint64 `json:"b"`
	}
)

func (r *Result) jsonLines(limit int) []any {
	lines := []any{summaryLine{
		"summary", r.Same(), r.Instructions[0], r.Instructions[1], r.Growth(), r.BranchesSetAside,
		r.Rounds[0], r.Rounds[1], total(r.Changes, Function.roundsChange),
	}}
	if p := r.Parting; p != nil {
		line := partingLine{Kind: "parting", Parting: p, A: p.Next[0], B: p.Next[1]}
		if len(p.Stack) > 0 {
			line.Place = &p.Stack[0]
		}
		lines = append(lines, line)
	}
	for _, t := range head(r.LoneThreads, limit) {
		lines = append(lines, threadLine{"thread", sideNames[t.Side], t.Number, t.Name})
	}
	for _, b := range head(r.Branches, limit) {
		lines = append(lines, branchLine{"branch", only(b.Reached[0], b.Reached[1]), b.Place, append([]Way{}, b.Only[0]...), append([]Way{}, b.Only[1]...)})
	}
	functions := func(kind string, list []Function) {
		for _, f := range head(list, limit) {
			lines = append(lines, functionLine{kind, only(f.A > 0, f.B > 0), f})
		}
	}
	functions("function", r.OnlyOne)
	functions("change", r.Changes)
	functions("set_aside", r.SetAside)
	for _, m := range r.ByName {
		lines = append(lines, byNameLine{"by_name", m.Module, m.Generated, m.Unnamed[0], m.Unnamed[1]})
	}
	return lines
}

// only names the one run that reached something, if it is just one.
func only(a, b bool) string {
	switch {
	case a == b:
		return ""
	case a:
		return sideNames[0]
	}
	return sideNames[1]
}

func head[T any](list []T, limit int) []T {
	if limit > 0 && len(list) > limit {
		return list[:limit]
	}
	return list
}
