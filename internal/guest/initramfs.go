package guest

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
)

// writeInitramfs packs the tree at root in cpio's "newc" format. It is not
// compressed, since an emulated CPU would have to undo that.
func writeInitramfs(path, root string) error {
	const directory, regular = 0o40755, 0o100755
	var out bytes.Buffer
	pad := func() { out.Write(make([]byte, -out.Len()&3)) }
	add := func(name string, mode int, data []byte) {
		out.WriteString("070701")
		// inode, mode, owner, group, links, time, size, two devices, name size, checksum
		for _, field := range []int{0, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0} {
			fmt.Fprintf(&out, "%08x", field)
		}
		out.WriteString(name + "\x00")
		pad()
		out.Write(data)
		pad()
	}
	tree := os.DirFS(root)
	err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			add(name, directory, nil)
			return err
		}
		data, err := fs.ReadFile(tree, name)
		add(name, regular, data)
		return err
	})
	if err != nil {
		return err
	}
	add("TRAILER!!!", 0, nil)
	return os.WriteFile(path, out.Bytes(), 0o644)
}
