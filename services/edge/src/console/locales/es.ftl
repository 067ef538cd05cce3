### The console's Spanish messages. The markup supplies any space before or after a message.

## Layout

layout-skip-to-content = Saltar al contenido
layout-error-heading = No ha funcionado
layout-back-to-inbox = Volver a la bandeja
layout-sections = Secciones
layout-alternative-language = English
layout-sign-out = Cerrar sesión

## Kill switch

switch-unavailable = No se puede leer el interruptor. No se libera ninguna acción.
switch-stopped = Las acciones están detenidas
switch-whole-platform = toda la plataforma
switch-allowed = Las acciones están permitidas
switch-resumed-by = Reanudadas por
switch-admin-only = Un propietario o administrador puede detenerlas.
switch-stop = Detener todas las acciones
switch-resume = Reanudar
switch-reason = ¿Por qué?
switch-label = Interruptor de emergencia

## Tables

table-empty = No hay nada.
table-label = Tabla
table-next-page = Página siguiente

## Column headings and form labels

field-time = Cuándo
field-layer = Capa
field-kind = Tipo
field-caller = Quién
field-cause = Por qué
field-decided-by = Decidido por
field-links = Enlaces
field-user = Persona
field-plan = Plan
field-role = Rol
field-email = Correo
field-key-owner = Para
field-scopes = Ámbitos
field-created = Creada
field-expires = Caduca
field-memory = Recuerdo
field-state = Estado
field-owner = De quién
field-changed = Cambiado
field-actions = Acciones
field-organisation = Organización
field-outcome = Resultado
field-count = Veces
field-next-run = Próxima vez
field-steps = Pasos
field-details = Detalles

## Sign-in page

signin-invalid-key = Esa no es una clave personal con todos los ámbitos.
signin-no-role = Ninguno de tus grupos tiene un rol en Backstop.
signin-failed = No se ha podido iniciar sesión. Inténtalo de nuevo.
signin-title = Iniciar sesión
signin-with-provider = Entrar con tu organización
signin-key-label = Clave de administración o de miembro
signin-with-key = Entrar con la clave

## Inbox

inbox-plans = Planes
inbox-no-plans = No hay planes en espera.
inbox-proposals = Propuestas de recuerdo
inbox-no-proposals = No hay propuestas en espera.
inbox-title = Bandeja

## Memory proposals

proposal-bank-details = Datos bancarios sin verificar
proposal-verify-payee = Compruébalos con el beneficiario en un teléfono que ya tuvieras.
proposal-heading = Algo para recordar
proposal-stored-text = Guardado ahora
proposal-proposed-text = Propuesto
proposal-discard = Descartar
proposal-confirm = Confirmar
proposal-admin-only = Solo un propietario o administrador puede confirmarlo.

## Approval page

approval-title = Aprobación
approval-question = ¿Lo permites?
approval-schedule = Se ejecuta solo:
approval-result = Resultado
approval-agent = Agente
approval-for-user = para
approval-decided-by = decidido por
approval-hidden-text = texto oculto, mostrado aquí
approval-sources = El agente leyó:
approval-inherited-sources = Puede que parte se leyera en otra conversación.
approval-reject = Rechazar
approval-approve = Aprobar
approval-trust-destination = Aprobar y confiar en este destino a partir de ahora
approval-grant-tool = Aprobar y permitir esta herramienta en esta conversación
approval-own-plan = El agente usó esta misma clave. Entra con otra para aprobar.
approval-admin-only = Solo un propietario o administrador puede aprobarlo.
approval-cancel = Cancelarlo
approval-revoke-grant = Volver a preguntar a partir de ahora
approval-exact-call = La llamada exacta
approval-hold-reason = Pregunta porque { $reason }.

## Warnings about untrusted sources

warning-hidden = Un documento ocultaba instrucciones para el agente.
warning-flagged = Un documento dio instrucciones al agente.
warning-unscanned = Puede haberlo pedido un documento que no se pudo comprobar.
warning-untrusted = Puede que lo haya pedido un documento.

## Effects of a step

effect-send = Envía algo al exterior
effect-delete = Borra algo
effect-execute = Ejecuta código o un comando
effect-fetch = Contacta con una dirección externa
effect-memory = Guarda un recuerdo
effect-write = Cambia algo
effect-enable-tool = Permite al agente usar una herramienta
effect-read = Solo lee

## Origins of an argument

origin-user = escrito por la persona
origin-operator = avalado por el operador
origin-approval = aprobado antes
origin-trusted = de la herramienta de confianza
origin-untrusted = solo aparece en
origin-model = elegido por el modelo

## Plan states

state-waiting = En espera
state-approved = Aprobado. Se ejecutará cuando el agente continúe.
state-rejected = Rechazado
state-expired = Caducado
state-released = Aprobado y entregado al agente
state-done = Hecho
state-failed = Ha fallado
state-scheduled = Programado
state-skipped = Omitido
state-unknown = Un paso empezó y no se sabe cómo acabó

## Hold reasons. Each is the $reason of approval-hold-reason.

hold-reason-unknown-call-type = es un tipo de llamada que Backstop no entiende
hold-reason-admin-question = la definición de una herramienta necesita la aprobación de un administrador
hold-reason-policy-requires-approval = la política lo exige para esta llamada
hold-reason-bulk-delete = borra en bloque
hold-reason-sensitive-data = enviaría datos sensibles
hold-reason-unclassified-message = el mensaje de la persona no se ha clasificado
hold-reason-scheduled = se ejecutará más tarde, sin supervisión
hold-reason-memory-proposal = el recuerdo necesita la confirmación de un administrador
hold-reason-suspect-content = el agente leyó contenido sospechoso o que no se pudo comprobar
hold-reason-untrusted-content = el agente leyó contenido no fiable
hold-reason-private-content = contacta con un servidor público después de leer contenido privado
hold-reason-memory-write = guarda un recuerdo después de leer contenido no fiable
hold-reason-code-execution = ejecuta código después de leer contenido no fiable
hold-reason-no-destination = no tiene un destino que se pueda rastrear
hold-reason-untrusted-destination = nadie avala un destino o un enlace
hold-reason-sensitive-value = lleva un número de tarjeta, un número de identidad o un secreto que el agente leyó
hold-reason-network = usa la red
hold-reason-private-network = contacta con una dirección que no es pública
hold-reason-install = instala o publica software
hold-reason-privilege = necesita o cambia privilegios
hold-reason-persistence = cambia un archivo o un ajuste que surte efecto por sí solo
hold-reason-credentials = accede a credenciales
hold-reason-signal = envía señales a otros procesos
hold-reason-outside-workspace = sale del espacio de trabajo
hold-reason-sandbox-escape = pide salir del entorno aislado
hold-reason-unknown-command = su texto no muestra lo que hace

## Overview page

overview-title = Resumen
overview-heading = Las últimas 24 horas
overview-suspects = Personas más sospechosas
overview-shadow-mode = Lo que habría hecho el modo sombra
overview-peak = máximo
overview-now = ahora

## Event kinds

events-requests = Peticiones
events-block = Bloqueos
events-hold = Retenciones
events-limit = Límites
events-degraded = Guardas degradadas
events-unscanned = Contenido sin analizar
events-refuse = Negativas
events-flag = Avisos
events-rewrite = Respuestas reescritas
events-leak = Fugas cortadas

## Audit page

audit-filter = Filtrar
audit-shadow = sombra
audit-trace = traza
audit-title = Auditoría

## Schedules page

schedules-title = Programadas
schedules-runs-title = Ejecuciones
schedules-grants = Aprobaciones vigentes
schedules-runs-link = ejecuciones
schedules-tool-granted = Permitida en su conversación

## Memories page

memories-title = Recuerdos
memories-stored = guardado
memories-proposed = sin verificar
memories-forgotten = olvidado
memories-shared = compartido
memories-forget = Olvidar
memories-undo = Deshacer

## Members and keys page

access-title = Acceso
access-new-key-title = Copia la clave ahora
access-key-shown-once = No se podrá volver a mostrar.
access-grace-period = La anterior funciona una hora más.
access-done = Hecho
access-heading = Acceso a
access-show = Mostrar
access-set-member = Añadir o cambiar
access-members = Miembros
access-remove-member = Quitar
access-key-for-agent = Para el agente
access-key-for-member = o para el miembro
access-create-key = Crear una clave
access-keys = Claves
access-more-keys = Más claves
access-rotate-key = Rotar
access-revoke-key = Revocar
access-agent = agente
access-all-scopes = todos
access-no-expiry = nunca

## Playground page

playground-title = Pruebas
playground-as-document = Como documento
playground-flagged = sospechoso
playground-clean = limpio
playground-incomplete = no leído por completo
playground-text-label = Un mensaje, el texto de un documento o la respuesta de un modelo
playground-agent-label = Con la política de este agente
playground-submit = Preguntar a las guardas
playground-file-label = O suelta aquí un archivo
playground-hidden = oculto
playground-as-message = Como mensaje
playground-by-model = el modelo
playground-by-rule = la regla
playground-unchanged = sin cambios
playground-rewritten = reescrita
playground-as-reply = Como respuesta
playground-rules = Reglas:
playground-as-memory = Como recuerdo

## Sanitizer rules

rule-canary = el canario
rule-images = imágenes externas
rule-links = enlaces y marcado no permitidos
rule-sensitive-values = datos sensibles
