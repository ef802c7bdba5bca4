// A function in a library, for filters and triggers.
int library_calls;

void library_function(void) { library_calls++; }
