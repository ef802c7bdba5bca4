// A library whose code depends on ROUNDS.
int rounds(void)
{
	__asm__ volatile(".fill %c0, 1, 0x90" ::"i"(ROUNDS));
	return ROUNDS;
}
