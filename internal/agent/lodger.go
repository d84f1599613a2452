package agent

import (
	"crypto/aes"
	"crypto/cipher"
	"path"
	"strconv"
)

// A lodger is a resident agent that a platform's own command API has started, so it is not its
// container's first process. It sees only what descends from it. That API keeps a command's
// output as text in a log on the root filesystem, so a ferry carries the agent's stream.

// The helper program's verbs around a lodger.
const (
	// VerbLodge takes a directory and a Residence's Argument.
	VerbLodge = "lodge"
	// VerbVigil takes that directory once it has VigilFile. It is the container's first process,
	// and ends with the lodger: with success only if the lodger's terms ran out.
	VerbVigil = "vigil"
	// VerbFerry takes a Residence's Name. It reads a Crossing as a line of JSON, and then frames: four
	// bytes of length and the data, or FerryReceipt alone. It prints a line for each piece of the
	// agent's stream: the piece in base64, or FerryParcel and its size when the piece is in the next parcel.
	VerbFerry = "ferry"
)

const (
	// VigilFile is locked for as long as the lodger lives.
	VigilFile = "lodger"

	// FerryReceipt, in place of a length, says that the oldest parcel has been fetched.
	FerryReceipt = 1<<32 - 1
	// FerryParcel is no base64.
	FerryParcel = "@"
	// FerryLineBytes is the largest piece that goes in the log, and FerryParcelBytes the largest of all.
	FerryLineBytes   = 3 << 10
	FerryParcelBytes = 1 << 20
)

// A Crossing is the settings of one ferry.
type Crossing struct {
	// Key keeps the stream, which has unmasked output, unreadable in the log and so in a snapshot.
	Key [32]byte `json:"key"`
	// Parcels is a directory to create, and Log the platform's own. The ferry removes both.
	Parcels string `json:"parcels"`
	Log     string `json:"log"`
}

// Parcel is the path of a parcel. They count from 0.
func (c Crossing) Parcel(number int) string { return path.Join(c.Parcels, strconv.Itoa(number)) }

// Cipher covers the pieces, in order. A key serves one stream, so the counter can start at zero.
func (c Crossing) Cipher() cipher.Stream {
	block, _ := aes.NewCipher(c.Key[:]) // the length is right
	return cipher.NewCTR(block, make([]byte, aes.BlockSize))
}
