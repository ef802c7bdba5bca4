// Package translate rewrites x86-64 code so that it logs its own branches as
// Intel PT packets. It runs in the recorder and writes into memory that is
// shared with the program, so the program needs no library and rarely stops.
//
// # Translated code
//
// A block is a path through the program's code with up to six conditional
// branches. Its instructions are copied. Before each conditional branch it
// stores the TNT byte that is right if the block is left there, and the branch
// leads straight to another block. A rep instruction logs its rounds, and a direct
// branch logs itself if it is in a loop that has no other kind.
//
// Calls push the program's own return addresses, so the stack is as it would be
// natively. Returns and other indirect branches look their target up in a hash
// table; the code that they reach checks that it is the right one, and logs the TIP.
//
// Register r11 holds the position in the log. The program's r11, and any
// register that is borrowed for a moment, wait in the thread's state, which GS
// points to. The stack is never used, and flags only where the program is about
// to overwrite them.
//
// Loops and indirect branches compare the position with a limit, and every
// 4 KiB call a routine that logs a PSB and the time. A thread that needs the
// recorder stops by sending itself a signal: see trap.go, also for how it finds its
// own way back if the recorder has died.
//
// Code that can be written to is compared with its translation as it runs. Where
// that can't be read, or alignment checks are on, each instruction is a bare block.
//
// # Stopping anywhere
//
// Each byte of translated code has a point, which says how to get the program's
// own registers and a whole log from a thread stopped there. No translated
// address is ever in the program's memory, so a thread can leave at any time.
package translate
