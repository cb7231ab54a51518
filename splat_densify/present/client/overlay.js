// Names the scene in the tab and on the screen, with a button that resets the view, and a hint at the controls
// until they have been used.
(name) => {
  document.title = `${name} · splat-densify`;
  document.getElementById("splat-densify")?.remove(); // from before the client reconnected
  const label = document.body.appendChild(document.createElement("div"));
  label.id = "splat-densify";
  label.style.cssText = `
    position: fixed; left: 12px; bottom: 12px; z-index: 5; max-width: calc(100vw - 48px); padding: 6px 12px;
    border-radius: 8px; background: #000a; color: #fff; font: 13px/1.5 system-ui, sans-serif;
    overflow-wrap: anywhere; pointer-events: none`;
  const parts = ["button", "b", "span", "div"].map((tag) => label.appendChild(document.createElement(tag)));
  const [reset, title, status, hint] = parts;
  reset.textContent = "Reset view";
  reset.style.cssText = `
    position: fixed; left: 12px; top: 12px; height: 44px; padding: 0 16px; border: 1px solid #fff6; border-radius: 8px;
    background: #000a; color: inherit; font: inherit; cursor: pointer; pointer-events: auto`;
  reset.onclick = () => window.__viserMutable.resetCameraPose(true);
  title.textContent = name;
  hint.style.color = "#c8ced8";
  hint.textContent = matchMedia("(pointer: coarse)").matches
    ? "Drag to orbit. Pinch to zoom, and pan with two fingers."
    : "Drag to orbit, right-drag to pan, scroll to zoom.";
  addEventListener("pointerup", () => (hint.hidden = true), { capture: true, once: true });
  window.showSplatStatus = (text) => (status.textContent = ` · ${text}`);
}
