package codec

import (
	"testing"

	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/stretchr/testify/require"
)

const xerialHex = "82534e4150505900 00000001 00000001"

// snappyBlock is 10 bytes: the literal "ab" and a copy of 8 from 2 back.
const snappyBlock = "0a 046162 1102"

func TestSnappyWritesXerialFraming(t *testing.T) {
	require.Equal(t, unhex(xerialHex+"00000005 03 08616263"), AppendSnappy(nil, []byte("abc")))

	plain := text(100_000)
	got, err := xerial.Decode(AppendSnappy(nil, plain))
	require.NoError(t, err)
	require.Equal(t, plain, got)
}

func TestSnappyReadsXerialAndRawBlocks(t *testing.T) {
	requireDecodes(t, DecodeSnappy, unhex(snappyBlock), []byte("ababababab"))
	requireDecodes(t, DecodeSnappy, unhex(xerialHex+"00000006"+snappyBlock+"00000003 01 0021"), []byte("ababababab!"))

	plain := text(200_000)
	requireDecodes(t, DecodeSnappy, snappy.Encode(nil, plain), plain)
	requireDecodes(t, DecodeSnappy, xerial.Encode(nil, plain), plain)
}

func TestSnappyRefusesMalformedStreams(t *testing.T) {
	for name, stream := range map[string]string{
		"nothing":                   "",
		"block of no bytes":         xerialHex + "00000000",
		"block of 2 GB":             xerialHex + "77359400" + snappyBlock,
		"block of negative size":    xerialHex + "ffffffff" + snappyBlock,
		"shorter than declared":     "0b 046162 1102",
		"longer than declared":      "09 046162 1102",
		"more than a block can be":  "ffff3f 046162",
		"copy from before the data": "0a 046162 1103",
		// S2 reads offset 0 as the previous offset, but no Kafka client does.
		"copy from offset 0": "0e 046162 1102 0100",
	} {
		t.Run(name, func(t *testing.T) { requireMalformed(t, DecodeSnappy, unhex(stream)) })
	}
}

func FuzzSnappy(f *testing.F) {
	fuzzDecode(f, DecodeSnappy, unhex(snappyBlock), AppendSnappy(AppendSnappy(nil, text(200)), noise(20)))
}
