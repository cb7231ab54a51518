// Names the scene in the tab and on the screen, with a button that resets the view, and a hint at the controls
// until they have been used.
(name) => {
  document.title = `${name} · splat-densify`;
  document.getElementById("splat-densify")?.remove(); // from before the client reconnected
  const label = document.body.appendChild(document.createElement("div"));
  label.id = "splat-densify";
  label.style.cssText = `
    position: fixed; z-index: 5; box-sizing: border-box; padding: 6px 12px; border-radius: 8px; background: #000a;
    color: #fff; font: 13px/1.5 system-ui, sans-serif; overflow-wrap: anywhere; pointer-events: none`;
  // viser's panel is at the top right, but at the bottom of a narrow screen.
  label.appendChild(document.createElement("style")).textContent = `
    #splat-densify { left: 12px; bottom: 12px; max-width: calc(100vw - 360px) }
    @media (max-width: 36em) { #splat-densify { inset: 12px auto auto 120px; max-width: calc(100vw - 132px) } }`;
  const parts = ["button", "b", "span", "div"].map((tag) => label.appendChild(document.createElement(tag)));
  const [reset, title, status, hint] = parts;
  reset.textContent = "Reset view";
  reset.style.cssText = `
    position: fixed; left: 12px; top: 12px; width: 100px; height: 44px; border: 1px solid #fff6; border-radius: 8px;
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
