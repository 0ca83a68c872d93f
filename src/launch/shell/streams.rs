//! Redirections, and reading and writing through them.

use std::collections::BTreeMap;

use super::disk::Sight;
use super::state::{State, Status, Stream};
use super::step::{Step, VALUE_LIMIT};
use super::syntax::{Redirect, Target, Word};
use super::text::{flat, is_known, unknown};

/// Numbers from here on are for `<(…)`, and name a pipe.
pub const FIRST_SUBSTITUTED: u32 = 1000;

/// The descriptors that one command has changed, as they were.
pub type Saved = BTreeMap<u32, Option<Stream>>;

impl State {
    pub fn stream(&self, descriptor: u32) -> Stream {
        self.process.streams.get(&descriptor).cloned().unwrap_or(Stream::Outside)
    }

    pub fn new_pipe(&mut self, text: String) -> usize {
        let pipes = &mut self.world_mut().pipes;
        let pipe = pipes.last_key_value().map_or(0, |(last, _)| last + 1);
        pipes.insert(pipe, text);
        pipe
    }

    pub fn close_pipe(&mut self, pipe: usize) -> String {
        self.world_mut().pipes.remove(&pipe).unwrap_or_default()
    }

    /// Returns what was there.
    pub fn connect(&mut self, descriptor: u32, stream: Option<Stream>) -> Option<Stream> {
        match stream.filter(|stream| *stream != Stream::Outside) {
            None if !self.process.streams.contains_key(&descriptor) => None,
            None => self.process_mut().streams.remove(&descriptor),
            Some(stream) => self.process_mut().streams.insert(descriptor, stream),
        }
    }

    /// Pipes from `first_pipe` on were made by the command, and go once nothing leads to them.
    pub fn restore_streams(&mut self, saved: &Saved, first_pipe: usize) {
        saved.iter().for_each(|(descriptor, stream)| _ = self.connect(*descriptor, stream.clone()));
        let made: Vec<usize> = self.world.pipes.range(first_pipe..).map(|(pipe, _)| *pipe).collect();
        for pipe in made {
            if !self.process.streams.values().any(|stream| *stream == Stream::Pipe(pipe)) {
                self.close_pipe(pipe);
            }
        }
    }

    pub fn next_pipe(&self) -> usize {
        self.world.pipes.last_key_value().map_or(0, |(last, _)| last + 1)
    }

    /// What a path such as `/dev/stdout` leads to.
    pub fn stream_at(&self, file: &str) -> Option<Stream> {
        let standard = ["/dev/stdin", "/dev/stdout", "/dev/stderr"].iter().position(|name| *name == file);
        let numbered = || file.strip_prefix("/dev/fd/").or(file.strip_prefix("/proc/self/fd/"))?.parse().ok();
        Some(match standard.map(|at| at as u32).or_else(numbered)? {
            number @ FIRST_SUBSTITUTED.. => Stream::Pipe((number - FIRST_SUBSTITUTED) as usize),
            number => self.stream(number),
        })
    }
}

impl Step<'_, '_> {
    pub fn print(&mut self, text: &str) {
        self.write(self.state.stream(1), text);
    }

    /// A failure, with a message whose words we do not know.
    pub fn complain(&mut self) -> Status {
        self.write(self.state.stream(2), &format!("{}\n", unknown()));
        Status::Failed
    }

    /// Whether anything can come of what is printed.
    pub fn is_heard(&self) -> bool {
        self.state.stream(1) != Stream::Outside
    }

    pub fn write(&mut self, stream: Stream, text: &str) {
        match stream {
            _ if text.is_empty() => {}
            Stream::Outside => {}
            Stream::File(file) => self.append(&file, &flat(text)),
            Stream::Pipe(pipe) => {
                let held = self.state.world_mut().pipes.entry(pipe).or_default();
                held.push_str(&flat(text));
                if held.len() > VALUE_LIMIT {
                    *held = unknown();
                }
                let cost = held.len() / 1024;
                self.shell.spend(cost);
            }
        }
    }

    /// All that is left to read.
    pub fn drain(&mut self, stream: Stream) -> String {
        let Stream::Pipe(pipe) = stream else { return unknown() };
        self.state.world_mut().pipes.get_mut(&pipe).map_or_else(unknown, std::mem::take)
    }

    pub fn input(&mut self) -> String {
        self.drain(self.state.stream(0))
    }

    /// False if one fails, so that the command is not run.
    pub fn redirect(&mut self, redirects: &[Redirect], saved: &mut Saved) -> bool {
        for redirect in redirects {
            let Some(stream) = self.stream_for(&redirect.target, redirect.descriptor) else {
                self.complain();
                return false;
            };
            let is_file = matches!(stream, Stream::File(_));
            let with_errors = match redirect.target {
                Target::Write { with_errors, .. } => with_errors,
                // `>&file`
                Target::Duplicate(_) => is_file && !self.state.process.streams.values().any(|it| *it == stream),
                _ => false,
            };
            for descriptor in redirect.descriptor.into_iter().chain(with_errors.then_some(2)) {
                let was = self.state.connect(descriptor, Some(stream.clone()));
                saved.entry(descriptor).or_insert(was);
            }
        }
        true
    }

    fn stream_for(&mut self, target: &Target, descriptor: Option<u32>) -> Option<Stream> {
        let text = match target {
            Target::HereString(word) => self.text(word) + "\n",
            Target::HereDocument(word) => word.get().map(|word| self.text(word)).unwrap_or_default(),
            Target::Read(word) => {
                let file = self.file_named(word)?;
                if let Some(stream) = self.state.stream_at(&file) {
                    return Some(stream);
                }
                // That it is there at all may be the node's to decide.
                let is_there =
                    self.look(&file) != Sight::Unknown || self.decide_about("-e", &self.state.absolute(&file));
                self.read(&file).filter(|_| is_there)?
            }
            Target::Write { file, appends, .. } => {
                let file = self.file_named(file)?;
                return self.open_to_write(&file, *appends);
            }
            Target::Duplicate(word) => {
                let name = self.text(word);
                return match name.trim_end_matches('-').parse() {
                    Ok(other) => Some(self.state.stream(other)),
                    Err(_) if name == "-" || !is_known(&name) || descriptor != Some(1) => Some(Stream::Outside),
                    Err(_) => self.open_to_write(&name, false),
                };
            }
        };
        Some(Stream::Pipe(self.state.new_pipe(text)))
    }

    fn file_named(&mut self, word: &Word) -> Option<String> {
        if !self.state.is_bash() {
            return Some(self.text(word));
        }
        let mut fields = self.fields(word);
        fields.pop().filter(|_| fields.is_empty()).map(|file| flat(&file))
    }
}
