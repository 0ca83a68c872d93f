//! Another program, which is ended when it stays silent for too long.

use std::fs::File;
use std::io::{self, BufRead, Read, Seek, Write};
use std::os::fd::AsFd;
use std::process::{self, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

const GLANCE: Duration = Duration::from_millis(100);
const MESSAGE_LIMIT: u64 = 1 << 16;

/// Its output is read, and its input written, with a timeout. Dropping it kills the program.
pub struct Child {
    process: process::Child,
    /// A file, since a full stderr pipe would stall the program.
    messages: File,
    patience: Duration,
    is_unwanted: Box<dyn Fn() -> bool + Send>,
}

impl Child {
    /// The caller chooses its stdin and stdout.
    pub fn start(command: &mut Command, patience: Duration) -> io::Result<Self> {
        let messages = tempfile::tempfile().or_else(|_| File::options().read(true).write(true).open("/dev/null"))?;
        let process = command.stderr(Stdio::from(messages.try_clone()?)).spawn()?;
        if let Some(input) = &process.stdin {
            rustix::io::ioctl_fionbio(input, true)?;
        }
        Ok(Self { process, messages, patience, is_unwanted: Box::new(|| false) })
    }

    /// Every wait also ends once `is_unwanted` says so.
    pub fn until(mut self, is_unwanted: impl Fn() -> bool + Send + 'static) -> Self {
        self.is_unwanted = Box::new(is_unwanted);
        self
    }

    pub fn close_input(&mut self) {
        self.process.stdin = None;
    }

    /// Waits for its end.
    pub fn succeeds(&mut self) -> io::Result<bool> {
        self.close_input();
        let start = Instant::now();
        loop {
            if let Some(status) = self.process.try_wait()? {
                return Ok(status.success());
            }
            self.may_wait(start)?;
            std::thread::sleep(GLANCE.min(start.elapsed() / 4));
        }
    }

    /// Whether it succeeded, and its short answer.
    pub fn answer(&mut self) -> io::Result<(bool, Vec<u8>)> {
        self.close_input();
        let start = Instant::now();
        let mut answer = Vec::new();
        while Read::by_ref(self).take(1).read_to_end(&mut answer)? > 0 {
            self.may_wait(start)?;
            if answer.len() as u64 > MESSAGE_LIMIT {
                return Err(io::Error::other(format!("its answer is over the limit of {} KiB", MESSAGE_LIMIT >> 10)));
            }
        }
        Ok((self.succeeds()?, answer))
    }

    pub fn first_line(&mut self) -> io::Result<String> {
        let mut line = Vec::new();
        io::BufReader::new(Read::by_ref(self).take(MESSAGE_LIMIT)).read_until(b'\n', &mut line)?;
        Ok(String::from_utf8_lossy(&line).trim().to_owned())
    }

    /// The start of what it wrote to stderr.
    pub fn messages(&mut self) -> String {
        let mut bytes = Vec::new();
        let _ = self.messages.rewind().and_then(|()| (&self.messages).take(MESSAGE_LIMIT).read_to_end(&mut bytes));
        String::from_utf8_lossy(&bytes).trim().to_owned()
    }

    fn may_wait(&self, start: Instant) -> io::Result<()> {
        if start.elapsed() < self.patience && !(self.is_unwanted)() {
            return Ok(());
        }
        Err(io::Error::new(io::ErrorKind::TimedOut, format!("it timed out after {} s", start.elapsed().as_secs())))
    }

    fn await_pipe(&self, pipe: Option<&impl AsFd>, event: PollFlags) -> io::Result<()> {
        let pipe = pipe.ok_or(io::ErrorKind::BrokenPipe)?;
        let glance = Timespec::try_from(GLANCE).map_err(io::Error::other)?;
        let start = Instant::now();
        while rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(pipe, event)], Some(&glance)))? == 0 {
            self.may_wait(start)?;
        }
        Ok(())
    }
}

impl Read for Child {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.await_pipe(self.process.stdout.as_ref(), PollFlags::IN)?;
        self.process.stdout.as_mut().map_or(Ok(0), |output| output.read(buffer))
    }
}

impl Write for Child {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.process.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return result,
            }
            // A buffered writer tries again when it is dropped, and must not wait a second time.
            self.await_pipe(self.process.stdin.as_ref(), PollFlags::OUT).inspect_err(|_| self.close_input())?;
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub fn is_on_path(program: &str) -> bool {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&folders).any(|folder| folder.join(program).is_file())
}
