// Package signals handles this process's signals below os/signal, which merges
// them, hides their senders, and forgets the settings that the process inherited.
package signals
