package wire

import (
	"net"

	"golang.org/x/sys/unix"
)

// SendDescriptors gives the far end copies of open files.
func SendDescriptors(conn *net.UnixConn, fds ...int) error {
	_, _, err := conn.WriteMsgUnix([]byte{0}, unix.UnixRights(fds...), nil)
	return err
}

// ReceiveDescriptors takes what one SendDescriptors sent, with room for most. A malformed
// message gives none, so the caller must count them.
func ReceiveDescriptors(conn *net.UnixConn, most int) (fds []int, err error) {
	control := make([]byte, unix.CmsgSpace(4*most))
	_, size, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:size]); len(messages) == 1 {
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	return fds, nil
}
