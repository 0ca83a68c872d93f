//! Decompression by content, since media types and file names lie.

use std::io::{self, BufRead, Cursor, Read};

type Rewound<R> = io::Chain<Cursor<Vec<u8>>, R>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
    Xz,
    Bzip2,
}

impl Compression {
    pub fn of(start: &[u8]) -> Self {
        match start {
            [0x1f, 0x8b, 0x08, ..] => Self::Gzip,
            // The second is a skippable frame, with which zstd:chunked may start.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Self::Xz,
            [b'B', b'Z', b'h', b'1'..=b'9', 0x31, 0x41, ..] => Self::Bzip2,
            _ => Self::None,
        }
    }

    /// Also returns a reader that starts at the first byte again.
    pub fn sniff<R: Read>(mut reader: R) -> io::Result<(Self, Rewound<R>)> {
        let mut start = Vec::new();
        reader.by_ref().take(6).read_to_end(&mut start)?;
        Ok((Self::of(&start), Cursor::new(start).chain(reader)))
    }

    /// Reads every member or frame, not just the first.
    pub fn decode<'a>(self, reader: impl BufRead + Send + 'a) -> io::Result<Box<dyn Read + Send + 'a>> {
        Ok(match self {
            Self::None => Box::new(reader),
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(reader)),
            Self::Xz => Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(reader)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(reader)?;
                // `zstd --long=31` output is refused otherwise.
                decoder.window_log_max(31)?;
                Box::new(decoder)
            }
            Self::Bzip2 => return Err(io::Error::other("bzip2 is not supported; unpack it with bunzip2 first")),
        })
    }
}

pub fn decompress<'a>(reader: impl BufRead + Send + 'a) -> io::Result<Box<dyn Read + Send + 'a>> {
    let (compression, reader) = Compression::sniff(reader)?;
    compression.decode(reader)
}
