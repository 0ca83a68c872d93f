//! Writes tiny shared libraries that have dynamic tables and no code. The same call gives the same bytes on any
//! machine.

pub const ARM64: u16 = 183;

#[derive(Clone, Default)]
pub struct Lib {
    soname: String,
    machine: u16,
    needed: Vec<String>,
    search: Vec<(u64, String)>,
    texts: Vec<String>,
    exports: Vec<String>,
    imports: Vec<String>,
    defined_versions: Vec<String>,
    needed_versions: Vec<(String, String)>,
    gap: usize,
    /// Each has a name, an alignment and its bytes.
    sections: Vec<(String, usize, Vec<u8>)>,
}

impl Lib {
    pub fn new(soname: &str) -> Self {
        Self { soname: soname.into(), machine: 62, ..Self::default() }
    }

    pub fn machine(self, machine: u16) -> Self {
        Self { machine, ..self }
    }

    pub fn needs(mut self, library: &str) -> Self {
        self.needed.push(library.into());
        self
    }

    pub fn rpath(mut self, list: &str) -> Self {
        self.search.push((15, list.into()));
        self
    }

    pub fn runpath(mut self, list: &str) -> Self {
        self.search.push((29, list.into()));
        self
    }

    /// A string in its read-only data.
    pub fn text(mut self, text: &str) -> Self {
        self.texts.push(text.into());
        self
    }

    pub fn exports(mut self, symbol: &str) -> Self {
        self.exports.push(symbol.into());
        self
    }

    pub fn imports(mut self, symbol: &str) -> Self {
        self.imports.push(symbol.into());
        self
    }

    pub fn defines_version(mut self, version: &str) -> Self {
        self.defined_versions.push(version.into());
        self
    }

    pub fn needs_version(mut self, library: &str, version: &str) -> Self {
        self.needed_versions.push((library.into(), version.into()));
        self.needs(library)
    }

    /// Puts this many bytes before its tables, and as many after them.
    pub fn tables_in_the_middle(self, gap: usize) -> Self {
        Self { gap, ..self }
    }

    pub fn section(mut self, name: &str, alignment: usize, bytes: Vec<u8>) -> Self {
        self.sections.push((name.into(), alignment, bytes));
        self
    }

    /// Appends the sections, their names and their headers.
    fn with_sections(&self, mut file: Vec<u8>) -> Vec<u8> {
        let header = |name: usize, kind: u64, at: usize, size: usize, alignment: usize| {
            let [name, at, size, alignment] = [name, at, size, alignment].map(|it| it as u64);
            fields(&[(4, name), (4, kind), (8, 0), (8, 0), (8, at), (8, size), (8, 0), (8, alignment), (8, 0)])
        };
        let (mut names, mut headers) = (vec![0], vec![0; 64]);
        for (name, alignment, bytes) in &self.sections {
            file.resize(file.len().next_multiple_of(*alignment), 0);
            headers.extend(header(names.len(), 1, file.len(), bytes.len(), *alignment));
            names.extend(name.bytes().chain([0]));
            file.extend(bytes);
        }
        headers.extend(header(0, 3, file.len(), names.len(), 1));
        file.extend(names);
        let (at, count) = (file.len() as u64, headers.len() as u64 / 64);
        file[40..48].copy_from_slice(&at.to_le_bytes());
        file[58..64].copy_from_slice(&fields(&[(2, 64), (2, count), (2, count - 1)]));
        [file, headers].concat()
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut strings = vec![0];
        let mut string = |text: &str| {
            strings.extend(text.bytes().chain([0]));
            (strings.len() - text.len() - 1) as u64
        };
        let mut dynamic: Vec<(u64, u64)> = self.needed.iter().map(|name| (1, string(name))).collect();
        dynamic.extend(self.search.iter().map(|(tag, list)| (*tag, string(list))));
        if !self.soname.is_empty() {
            dynamic.push((14, string(&self.soname)));
        }
        let mut symbols = vec![0; 24];
        for (name, section) in
            self.imports.iter().map(|name| (name, 0)).chain(self.exports.iter().map(|name| (name, 1)))
        {
            symbols.extend(fields(&[(4, string(name)), (1, 0x12), (1, 0), (2, section), (8, section), (8, 0)]));
        }
        let count = symbols.len() as u64 / 24;
        let hash = [fields(&[(4, 1), (4, count)]), vec![0; 4 + 4 * count as usize]].concat();
        let relocations: Vec<u8> = (1..=self.imports.len() as u64)
            .flat_map(|symbol| fields(&[(8, 8), (8, symbol << 32 | 6), (8, 0)]))
            .collect();
        let next = |at: usize, all: usize, size: u64| if at + 1 == all { 0 } else { size };
        let (defined, needed) = (&self.defined_versions, &self.needed_versions);
        let mut definitions = Vec::new();
        for (at, name) in defined.iter().enumerate() {
            definitions.extend(fields(&[
                (2, 1),
                (2, 0),
                (2, at as u64 + 2),
                (2, 1),
                (4, 0),
                (4, 20),
                (4, next(at, defined.len(), 28)),
                (4, string(name)),
                (4, 0),
            ]));
        }
        let mut needs = Vec::new();
        for (at, (file, name)) in needed.iter().enumerate() {
            needs.extend(fields(&[(2, 1), (2, 1), (4, string(file)), (4, 16), (4, next(at, needed.len(), 32))]));
            needs.extend(fields(&[(4, 0), (2, 0), (2, 100 + at as u64), (4, string(name)), (4, 0)]));
        }
        dynamic.extend([(10, strings.len() as u64), (8, relocations.len() as u64)]);

        let mut file = vec![0; 64 + 3 * 56 + self.gap];
        for (tag, table) in
            [(4, hash), (6, symbols), (5, strings), (7, relocations), (0x6fff_fffc, definitions), (0x6fff_fffe, needs)]
        {
            if !table.is_empty() {
                dynamic.push((tag, file.len() as u64));
                file.extend(table);
                file.resize(file.len().next_multiple_of(8), 0);
            }
        }
        file.extend(self.texts.iter().flat_map(|text| [0].into_iter().chain(text.bytes()).chain([0])));
        file.resize(file.len().next_multiple_of(8) + self.gap, 0);
        let dynamic_at = file.len() as u64;
        file.extend(dynamic.into_iter().chain([(0, 0)]).flat_map(|(tag, value)| fields(&[(8, tag), (8, value)])));
        let size = file.len() as u64;
        let segment = |kind, flags, at, length| {
            fields(&[(4, kind), (4, flags), (8, at), (8, at), (8, at), (8, length), (8, length), (8, 8)])
        };
        let header = fields(&[
            (2, 3),
            (2, self.machine.into()),
            (4, 1),
            (8, 0),
            (8, 64),
            (8, 0),
            (4, 0),
            (2, 64),
            (2, 56),
            (2, 3),
            (2, 0),
            (2, 0),
            (2, 0),
        ]);
        let start = [
            b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec(),
            header,
            segment(1, 7, 0, size),
            segment(2, 6, dynamic_at, size - dynamic_at),
            segment(0x6474_e551, 6, 0, 0),
        ]
        .concat();
        file[..start.len()].copy_from_slice(&start);
        if self.sections.is_empty() { file } else { self.with_sections(file) }
    }
}

/// Little-endian numbers, each with its width in bytes.
pub fn fields(values: &[(usize, u64)]) -> Vec<u8> {
    values.iter().flat_map(|(width, value)| value.to_le_bytes().into_iter().take(*width)).collect()
}
