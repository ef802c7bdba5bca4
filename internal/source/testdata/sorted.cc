// Has calls inlined many levels deep, and functions declared inside others.
#include <algorithm>
#include <cstdio>
#include <map>
#include <vector>

int main(int argc, char **argv) {
	std::vector<char *> words(argv, argv + argc);
	std::sort(words.begin(), words.end(), [](char *a, char *b) { return a[0] < b[0]; });
	std::map<char, int> counts;
	for (char *word : words)
		counts[word[0]]++;
	for (auto [letter, count] : counts)
		std::printf("%c %d\n", letter, count);
}
