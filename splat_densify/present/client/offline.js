// viser sorts the Gaussians in a module worker that it starts from a blob. Chromium refuses that to a page that
// was opened as a file, but only later, and the scene would stay unsorted. If the attempt fails at once instead,
// viser's bundle starts the same worker from a data URL.
if (location.protocol === "file:" || origin === "null") {
  Worker = class extends Worker {
    constructor(url, options) {
      if (options?.type === "module" && String(url).startsWith("blob:")) throw new Error("Use a data URL.");
      super(url, options);
    }
  };
}
