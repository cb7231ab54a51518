// Fits viser's camera to screens of any shape, and to fingers.
// `wide` and `tall` are the tangents of the half angles that the first view needs.
async (wide, tall) => {
  while (!window.__viserMutable?.cameraControl) await new Promise((wake) => setTimeout(wake, 20));
  const { camera, canvas, scene, cameraControl: controls, requestRender } = window.__viserMutable;

  // Whatever changes the lens or the screen ends in this call.
  camera.updateProjectionMatrix = function () {
    this.fov = (Math.atan(Math.max(tall, wide / this.aspect)) * 360) / Math.PI;
    Object.getPrototypeOf(this).updateProjectionMatrix.call(this);
  };
  camera.updateProjectionMatrix();
  requestRender();

  // The crop box and the ruler are drawn last, or the Gaussians would cover them.
  scene.onBeforeRender = () => {
    for (const name of ["/crop", "/ruler"]) {
      window.__viserMutable.nodeRefFromName[name]?.traverse((part) => {
        if (!part.material) return;
        part.renderOrder = Number.MAX_SAFE_INTEGER;
        part.material.transparent = true;
      });
    }
  };

  // viser's own pinch counts pixels. Here the scene grows as much as the gap between the fingers does.
  controls.touches.two = controls.constructor.ACTION.TOUCH_TRUCK;
  const gap = ({ touches: [a, b, more] }) => (b && !more ? Math.hypot(a.pageX - b.pageX, a.pageY - b.pageY) : 0);
  let product = 0;
  window.splatListeners?.abort(); // from before the client reconnected
  const options = { passive: true, signal: (window.splatListeners = new AbortController()).signal };
  for (const type of ["touchstart", "touchend"]) {
    canvas.addEventListener(type, (event) => (product = gap(event) * controls.distance), options);
  }
  const pinch = (event) => product && gap(event) && controls.dollyTo(product / gap(event), false);
  canvas.addEventListener("touchmove", pinch, options);

  // viser takes a pointer that the canvas has captured for one that drags an arrow, and a touch always starts so.
  // A tap would then never reach the ruler.
  const release = ({ pointerId }) => canvas.hasPointerCapture(pointerId) && canvas.releasePointerCapture(pointerId);
  canvas.addEventListener("pointerdown", release, options);

  // viser's controls take one move of the pointer for each frame that is drawn, and forget those that come between
  // the last frame and the release. Where frames are slow, that is most of a quick drag.
  const takeMove = (event) => event.buttons && (controls._dragNeedsUpdate = true);
  addEventListener("pointermove", takeMove, { ...options, capture: true });
}
