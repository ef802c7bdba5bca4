//go:build !linux

package probe

import (
	"context"
	"errors"
)

func run(context.Context, Options) (Result, error) {
	return Result{}, errors.New("probing needs Linux")
}
