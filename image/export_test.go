package image

var NewSymbols = newSymbols
