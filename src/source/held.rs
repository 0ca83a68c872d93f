//! What a layout, an archive or a tag holds already.

/// An image or another artifact, with all its platforms.
pub struct Held {
    pub names: Vec<String>,
    /// Of the platforms that can be read.
    pub configs: Vec<Vec<u8>>,
}
